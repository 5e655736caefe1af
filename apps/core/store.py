"""Files named by the hash of their content. Rows point to them, and they never change."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.db.models import Model

from apps.core import disk
from apps.core.fields import StoredFileField

# A file this new may belong to a row that a worker is about to write.
SETTLED_AFTER_S = 3600
_MOST_IN_A_QUERY = 500


def path_of(name: str) -> Path:
    return settings.STORE_DIR / name


def put(write: Callable[[Path], object], suffix: str) -> str:
    """Keep the file that `write` makes at the path it is given, and return its name."""
    disk.require_room()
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
        if path_of(name).exists():
            path_of(name).touch()  # no row may name it yet, so keep it from `sweep`
        else:
            disk.require_room()
            draft.replace(path_of(name))
    finally:
        draft.unlink(missing_ok=True)
    return name


def is_intact(name: str) -> bool:
    """Whether the file is there, with the content that gave it its name."""
    return path_of(name).exists() and matches_its_name(path_of(name))


def matches_its_name(path: Path) -> bool:
    with path.open("rb") as file:
        return path.name.startswith(hashlib.file_digest(file, "sha256").hexdigest())


def named_by(models: Iterable[type[Model]], among: Collection[str] | None = None) -> set[str]:
    """The files that these models' rows name."""
    names: set[str] = set()
    for model in models:
        for field in model._meta.fields:
            if isinstance(field, StoredFileField):
                rows = model._base_manager.order_by()
                if among is not None and len(among) <= _MOST_IN_A_QUERY:
                    rows = rows.filter(**{f"{field.name}__in": among})
                names.update(rows.values_list(field.name, flat=True))
    return names - {""}


def discard(names: Iterable[str]) -> None:
    """Delete those of these files that no row names."""
    candidates = set(names) - {""}
    for name in candidates - named_by(apps.get_models(), candidates):
        with suppress(PermissionError):  # Windows holds a mapped file; `sweep` gets it later
            path_of(name).unlink(missing_ok=True)


def sweep() -> None:
    """Delete what crashes have left behind."""
    settled = time.time() - SETTLED_AFTER_S
    old = []
    for path in settings.STORE_DIR.glob("*"):
        with suppress(FileNotFoundError):  # a worker's draft, renamed meanwhile
            if path.stat().st_mtime < settled:
                old.append(path.name)
    discard(old)
