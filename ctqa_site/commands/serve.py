"""`ctqa serve`: the site and its workers."""

import signal
import sys

import click

HOST = "127.0.0.1"


@click.command("serve")
@click.option("--demo", is_flag=True, help="Load simulated scans of a phantom at eight doses.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def command(demo: bool, port: int) -> None:
    """Start the site and its workers on 127.0.0.1."""
    try:
        from ctqa_site.wsgi import application
    except OSError as error:
        raise click.ClickException(
            f"The data folder cannot be used ({error}). Name another in CTQA_DATA_DIR."
        ) from error

    import waitress
    from django.conf import settings
    from django.core.management import call_command

    from apps.accounts.services import first_user_path
    from apps.core.signals import site_starting
    from ctqa_site.worker import supervised_workers

    try:
        server = waitress.create_server(
            application,
            host=HOST,
            port=port,
            threads=8,
            max_request_body_size=settings.MAX_REQUEST_BYTES,
            inbuf_overflow=settings.FILE_UPLOAD_MAX_MEMORY_SIZE,
            recv_bytes=2**20,
        )
    except OSError as error:
        raise click.ClickException(
            f"Port {port} cannot be used ({error.strerror}). Choose another with --port."
        ) from error
    call_command("migrate", verbosity=0, skip_checks=False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with supervised_workers():
        site_starting.send(None, demo=demo)
        address = f"http://{HOST}:{port}"
        click.echo(f"CTQA keeps its data in {settings.DATA_DIR}. Ctrl+C stops it.")
        if path := first_user_path():
            click.echo(f"Open this link to create the first user: {address}{path}")
        else:
            click.echo(f"Open {address}/")
        server.run()
