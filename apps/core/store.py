"""Files named by the hash of their content. Rows point to them, and they never change."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from django.apps import apps
from django.conf import settings

from apps.core.fields import StoredFileField

# A file this new may belong to a row that a worker is about to write.
SETTLED_AFTER_S = 3600


def path_of(name: str) -> Path:
    return settings.STORE_DIR / name


def put(write: Callable[[Path], object], suffix: str) -> str:
    """Keep the file that `write` makes at the path it is given, and return its name."""
    settings.STORE_DIR.mkdir(exist_ok=True)
    # Written aside and then renamed, so that a crash never leaves half a file under a good name.
    handle, draft_name = tempfile.mkstemp(suffix, "draft-", settings.STORE_DIR)
    os.close(handle)
    draft = Path(draft_name)
    try:
        write(draft)
        with draft.open("r+b") as file:
            name = hashlib.file_digest(file, "sha256").hexdigest() + suffix
            os.fsync(file.fileno())  # the raw upload is deleted on the strength of this copy
        if not path_of(name).exists():
            draft.replace(path_of(name))
    finally:
        draft.unlink(missing_ok=True)
    return name


def is_intact(name: str) -> bool:
    """Whether the file is there, with the content that gave it its name."""
    if not path_of(name).exists():
        return False
    with path_of(name).open("rb") as file:
        return name.startswith(hashlib.file_digest(file, "sha256").hexdigest())


def discard(names: Iterable[str]) -> None:
    """Delete those of these files that no row names."""
    unused = set(names)
    for model in apps.get_models():
        for field in model._meta.fields:
            if isinstance(field, StoredFileField):
                unused -= set(model._base_manager.values_list(field.name, flat=True).distinct())
    for name in unused:
        with suppress(PermissionError):  # Windows holds a mapped file; `sweep` gets it later
            path_of(name).unlink(missing_ok=True)


def sweep() -> None:
    """Delete what crashes have left behind."""
    settled = time.time() - SETTLED_AFTER_S
    discard(path.name for path in settings.STORE_DIR.glob("*") if path.stat().st_mtime < settled)
