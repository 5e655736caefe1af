"""A real `ctqa serve` on a free loopback port."""

import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_S = 180  # only so that a hang ends


def until(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, data_dir, *options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address, self.data_dir = f"http://127.0.0.1:{self.port}", data_dir
        self.process = self.command("serve", "--port", str(self.port), *options)
        said = ""
        while "Open " not in said:
            line = self.process.stdout.readline()
            assert line, said
            said += line
        self.link = re.search(r"http://\S+", said)[0]

    def command(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "ctqa_site", *arguments],
            env=os.environ
            | {
                "CTQA_DATA_DIR": str(self.data_dir),
                "DJANGO_SETTINGS_MODULE": "ctqa_site.settings",
                "PYTHONPATH": str(ROOT),
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def database(self):
        path = self.data_dir / "ctqa.sqlite3"
        return closing(sqlite3.connect(path, timeout=PATIENCE_S, isolation_level=None))

    def rows(self, query):
        with self.database() as database:
            return database.execute(query).fetchall()

    def wait_for_jobs(self):
        until(lambda: not self.rows("select 1 from core_job where status in ('queued', 'running')"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Kills the server outright. Its output ends only once its workers have gone too."""
        self.process.kill()
        self.output = self.process.communicate(timeout=PATIENCE_S)[0]
