"""`ctqa manage`: Django's administrative commands, for those who have no manage.py at hand."""

import os

import click


@click.command("manage", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Administer the site: createsuperuser, changepassword, createtoken."""
    from django.core.management import execute_from_command_line

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctqa_site.settings")
    execute_from_command_line(["ctqa manage", *arguments])
