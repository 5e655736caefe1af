from ctqa_site.commands import main

main(prog_name="ctqa")
