"""`ctqa worker`: more workers for a site, on this machine or another."""

import time
from contextlib import suppress

import click

from ctqa_site.commands.site import opened_site


@click.command("worker")
@click.option("--workers", type=click.IntRange(1, 64), default=1, show_default=True)
def command(workers: int) -> None:
    """Work for a site that shares its data folder, database and broker."""
    with opened_site(), suppress(KeyboardInterrupt):
        from django.conf import settings

        from ctqa_site.upgrading import is_current
        from ctqa_site.worker import supervised_workers

        def is_served() -> bool:
            # With another folder than the site's, this worker would find every upload empty.
            return settings.STORE_DIR.exists() and is_current()

        if not is_served():
            click.echo(f"Waiting for `ctqa serve` of this version to set up {settings.DATA_DIR}.")
        while not is_served():
            time.sleep(1)
        with supervised_workers(workers):
            click.echo(f"Working for the site in {settings.DATA_DIR}. Ctrl+C stops it.")
            while True:
                time.sleep(60)
