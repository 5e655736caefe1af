"""The Celery worker that `ctqa serve` keeps alive beside the web server."""

import logging
import multiprocessing
import os
import secrets
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ctqa_site.celery import app

logger = logging.getLogger(__name__)

WATCH_INTERVAL_S = 1.0


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _work(name: str) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # pydicom quotes the header values that it dislikes, and those may name a patient.
    warnings.filterwarnings("ignore", module="pydicom")
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--pool=solo", f"--hostname={name}", *alone])


def _supervise(stopping: threading.Event) -> None:
    from apps.core import jobs  # The worker imports this module before Django is set up.

    while not stopping.is_set():
        name = f"worker@{secrets.token_hex(4)}"
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=(name,))
        worker.start()
        while worker.is_alive() and not stopping.wait(WATCH_INTERVAL_S):
            with _logging_errors():
                jobs.recover_stale()
        worker.kill()  # Jobs are durable, so there is nothing to wait for.
        worker.join()
        with _logging_errors():
            jobs.release(name, crashed=not stopping.is_set())
        if not stopping.is_set():
            logger.warning("The worker ended with code %s. Starting another.", worker.exitcode)


@contextmanager
def _logging_errors() -> Iterator[None]:
    """A full disk or a busy database must not end the supervision."""
    try:
        yield
    except Exception:
        logger.exception("Looking after the jobs failed")


@contextmanager
def supervised_worker() -> Iterator[None]:
    """Run a worker for as long as the block lasts, and replace it whenever it dies."""
    from apps.core import jobs

    # The embedded broker keeps every message it ever delivered. The Job rows are the truth.
    with app.connection_for_write() as connection:
        connection.default_channel.queue_purge(app.conf.task_default_queue)
    jobs.send_waiting()
    stopping = threading.Event()
    supervisor = threading.Thread(target=_supervise, args=(stopping,), name="supervisor")
    supervisor.start()
    try:
        yield
    finally:
        stopping.set()
        supervisor.join()
