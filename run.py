#!/usr/bin/env python3
"""Install what is missing into .venv, then run `ctqa ARGS`, or the tests with `test`."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
WINDOWS = os.name == "nt"
PYTHON = VENV / ("Scripts/python.exe" if WINDOWS else "bin/python")


def say(message: str) -> None:
    # Standard output belongs to the command, whose JSON a script may be reading.
    print(message, file=sys.stderr, flush=True)


def install(name: str) -> None:
    """Install a requirements file, unless this very content was installed before."""
    digest = hashlib.sha256((ROOT / name).read_bytes()).hexdigest()
    stamp = VENV / f"{name}.sha256"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    if not PYTHON.exists() or not any(PYTHON.parent.glob("pip*")):
        say(f"Creating {VENV}")
        venv.create(VENV, with_pip=True, clear=True, symlinks=not WINDOWS)
    say(f"Installing {name}. The first time, this takes a minute or two.")
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "-r", name], cwd=ROOT, stdout=sys.stderr):
        sys.exit(f"Installing {name} failed. Mend the cause above and run this command again.")
    stamp.write_text(digest)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before anything is installed)
        sys.exit("CTQA needs Python 3.11 or later.")
    install("requirements.txt")
    module = "ctqa_site"
    if arguments[:1] == ["test"]:
        install("requirements-dev.txt")
        os.chdir(ROOT)
        module, arguments = "pytest", arguments[1:]
    # -P keeps a stray ml.py in the working folder from shadowing the package.
    command = [str(PYTHON), "-P", "-m", module, *arguments]
    os.environ["PYTHONPATH"] = str(ROOT)
    if not WINDOWS:
        os.execv(PYTHON, command)  # so that a signal to this process reaches the server
    try:
        sys.exit(subprocess.call(command))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(sys.argv[1:])
