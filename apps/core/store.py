"""Files named by the hash of their content. Rows point to them, and they never change."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from django.conf import settings


def path_of(name: str) -> Path:
    return settings.STORE_DIR / name[:2] / name


def put(write: Callable[[Path], object], suffix: str) -> str:
    """Keep the file that `write` makes at the path it is given, and return its name."""
    settings.STORE_DIR.mkdir(exist_ok=True)
    # Written aside and then renamed, so that a crash never leaves half a file under a good name.
    with tempfile.TemporaryDirectory(dir=settings.STORE_DIR, prefix="draft-") as folder:
        draft = Path(folder, f"draft{suffix}")
        write(draft)
        with draft.open("r+b") as file:
            name = hashlib.file_digest(file, "sha256").hexdigest() + suffix
            os.fsync(file.fileno())  # the raw upload is deleted on the strength of this copy
        target = path_of(name)
        target.parent.mkdir(exist_ok=True)
        if not target.exists():
            draft.replace(target)
    return name
