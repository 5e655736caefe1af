"""`ctqa backup`."""

from pathlib import Path

import click

from ctqa_site.commands.site import contents, opened_site


@click.command("backup")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Copy the whole site into a new FOLDER. It may keep running."""
    with opened_site():
        from ctqa_site.backups import back_up

        manifest = back_up(folder)
    click.echo(f"Backed up {contents(manifest)} to {folder}.")
    if missing := manifest["missing"]:
        raise click.ClickException(
            f"The site lacks {len(missing)} of its files, and so does the backup. "
            "Its manifest.json lists them."
        )
