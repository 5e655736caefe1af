"""Keeping room for the database, and telling a full disk from other faults."""

import errno
import os
import shutil

from django.conf import settings
from django.db import DatabaseError

RESERVE_BYTES = 64 * 2**20  # with this left, users can still sign in and delete something
FULL = "The server's disk is full: No space left. Free some, then try again. Nothing kept was lost."


def require_room(size_bytes: int = 0) -> None:
    if shutil.disk_usage(settings.DATA_DIR).free < size_bytes + RESERVE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_full(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    if getattr(error.__cause__, "sqlstate", None) == "53100":  # PostgreSQL's disk_full
        return True
    # SQLite may call it an I/O error, and NumPy gives no number.
    no_room = shutil.disk_usage(settings.DATA_DIR).free < RESERVE_BYTES / 64
    return isinstance(error, DatabaseError | OSError) and no_room
