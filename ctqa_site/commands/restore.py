"""`ctqa restore`."""

from pathlib import Path

import click

from ctqa_site.commands.site import contents, opened_site


@click.command("restore")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Fill a new data folder and database from the backup in FOLDER."""
    with opened_site():
        from ctqa_site.backups import restore

        manifest = restore(folder)
    click.echo(f"Restored {contents(manifest)}, as of {manifest['made_at'][:19]} UTC.")
