"""A whole site as a folder that any later version can restore, on either database.

Tables are read and written through the migrations that made them, not through today's models.
"""

import datetime
import gzip
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model
from django.utils import timezone

from apps.core import store
from ml.types import UnusableInput

MANIFEST = "manifest.json"  # written last, so a folder without it is no backup
KEY = "secret-key"
MOST_ROUNDS = 30
_ROWS_AT_ONCE = 2000

Migration = tuple[str, str]
Copy = Callable[[Path, Path], object]


def applied_migrations() -> list[Migration]:
    return sorted(MigrationLoader(connection).applied_migrations)


def check_known(migrations: list[Migration], of: str) -> None:
    if unknown := set(migrations) - set(MigrationLoader(None).graph.nodes):
        raise UnusableInput(
            f"{of} was made by a later version of CTQA ({'.'.join(min(unknown))}). Install that."
        )


def _models(migrations: list[Migration]) -> list[type[Model]]:
    state = MigrationLoader(None).project_state(migrations)
    return state.apps.get_models(include_auto_created=True)


@contextmanager
def _snapshot() -> Iterator[None]:
    """One moment of the database. Unlike `atomic`, it holds up no writer."""
    isolation = "" if connection.vendor == "sqlite" else "ISOLATION LEVEL REPEATABLE READ"
    with connection.cursor() as cursor:
        cursor.execute(f"BEGIN {isolation}")
        try:
            cursor.execute("SELECT count(*) FROM django_migrations")  # the first read fixes it
            cursor.fetchall()
            yield
        finally:
            cursor.execute("ROLLBACK")


def _files_under(folder: Path, root: Path) -> set[Path]:
    # os.walk passes over a folder that is deleted meanwhile.
    return {
        Path(place, name).relative_to(root) for place, _, names in os.walk(folder) for name in names
    }


def _copy_files(wanted: set[Path], source: Path, target: Path, copy: Copy) -> set[Path]:
    """Returns those that are gone."""
    gone = set()
    for name in sorted(wanted, reverse=True):  # uploads first, since they go soonest
        old, new = source / name, target / name
        new.parent.mkdir(parents=True, exist_ok=True)
        if new.exists() and name.parts[0] == "store":
            continue
        try:
            if not new.exists() or new.stat().st_size != old.stat().st_size:
                copy(old, new)
        except FileNotFoundError:
            gone.add(name)
    return gone


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has links
        shutil.copyfile(source, target)


def _as_text(value: datetime.date | datetime.time | uuid.UUID) -> str:
    return str(value) if isinstance(value, uuid.UUID) else value.isoformat()


def _table_path(folder: Path, model: type[Model]) -> Path:
    return folder / "tables" / f"{model._meta.db_table}.jsonl.gz"


def _write_table(model: type[Model], folder: Path) -> int:
    names, count = [field.attname for field in model._meta.concrete_fields], 0
    encode = json.JSONEncoder(default=_as_text).encode
    with gzip.open(_table_path(folder, model), "wt", 1, "ascii") as file:
        file.write(encode(names) + "\n")
        for row in model._base_manager.order_by("pk").values_list(*names).iterator(_ROWS_AT_ONCE):
            file.write(encode(row) + "\n")
            count += 1
    return count


def back_up(folder: Path, *, linking: bool = False) -> dict[str, Any]:
    """Write the site as it is at one moment into a new folder, and return the manifest.

    With `linking`, stored files take no further space, but are not safe from a failing disk.
    """
    migrations = applied_migrations()
    if not migrations:
        raise UnusableInput(f"There is no site in {settings.DATA_DIR}. Check CTQA_DATA_DIR.")
    check_known(migrations, "The database")
    if folder.exists() and any(folder.iterdir()):
        raise UnusableInput(f"{folder} is not empty. Name a new folder for the backup.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        return _write(folder, migrations, _link_or_copy if linking else shutil.copyfile)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _write(folder: Path, migrations: list[Migration], copy: Copy) -> dict[str, Any]:
    models, data_dir, missing = _models(migrations), settings.DATA_DIR, set[Path]()
    (folder / "tables").mkdir()
    # The site may delete a file that the snapshot names. Then a later moment is taken, for which
    # only the new files have to be copied. A file that is missing twice running was lost before.
    for _ in range(MOST_ROUNDS):
        wanted = {Path(KEY)} | _files_under(settings.UPLOADS_DIR, data_dir)
        with _snapshot():
            moment = timezone.now()
            wanted |= _files_under(settings.UPLOADS_DIR, data_dir)
            wanted |= {Path("store", name) for name in store.named_by(models)}
            gone = _copy_files(wanted, data_dir, folder, copy)
            if gone <= missing:
                rows = {model._meta.db_table: _write_table(model, folder) for model in models}
                break
            missing = gone
    else:
        raise UnusableInput("Files were deleted faster than they could be copied. Try again later.")
    for part in ("store", "uploads"):
        for name in _files_under(folder / part, folder) - wanted:
            (folder / name).unlink()
    manifest = {
        "made_at": moment.isoformat(),
        "migrations": migrations,
        "rows": rows,
        "files": {
            name.as_posix(): (folder / name).stat().st_size for name in sorted(wanted - gone)
        },
        "missing": sorted(name.as_posix() for name in gone),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    return manifest


def _damaged(what: object) -> UnusableInput:
    return UnusableInput(f"The backup is damaged: {what} is missing or changed.")


def _read_table(model: Any, folder: Path) -> int:
    quote, count = connection.ops.quote_name, 0
    database = transaction.get_connection()  # `connection` is looked up anew at every use
    with gzip.open(_table_path(folder, model), "rt") as file, connection.cursor() as cursor:
        fields = [model._meta.get_field(name) for name in json.loads(next(file))]
        sql = (
            f"INSERT INTO {quote(model._meta.db_table)} "
            f"({', '.join(quote(field.column) for field in fields)}) "
            f"VALUES ({', '.join(['%s'] * len(fields))})"
        )
        # Plain SQL, because a model would stamp its rows with the present time.
        while rows := [json.loads(line) for line in islice(file, _ROWS_AT_ONCE)]:
            cursor.executemany(
                sql,
                [
                    [f.get_db_prep_save(v, database) for f, v in zip(fields, row, strict=True)]
                    for row in rows
                ],
            )
            count += len(rows)
    return count


def _checked_files(folder: Path, sizes: dict[str, int]) -> set[Path]:
    present = {Path(KEY)} | _files_under(folder / "store", folder)
    present |= _files_under(folder / "uploads", folder)
    for name, size in sizes.items():
        path = folder / name
        if Path(name) not in present or not path.exists() or path.stat().st_size != size:
            raise _damaged(name)
        if name.startswith("store/") and not store.matches_its_name(path):
            raise _damaged(name)
    return set(map(Path, sizes))


def restore(folder: Path) -> dict[str, Any]:
    """Fill an empty database and data folder from a backup, and return its manifest."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text())
        migrations = [(app, name) for app, name in manifest["migrations"]]
        rows, sizes = manifest["rows"], manifest["files"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UnusableInput(
            f"{folder} is not a whole backup: it lacks a sound {MANIFEST}."
        ) from None
    check_known(migrations, "The backup")
    applied, own_folders = applied_migrations(), (settings.STORE_DIR, settings.UPLOADS_DIR)
    # Empty tables are what a restore that failed has left.
    if (
        not set(applied) <= set(migrations)
        or any(model._base_manager.exists() for model in _models(applied))
        or any(_files_under(own, own) for own in own_folders)
    ):
        raise UnusableInput(
            "There is a site here already, and a restore overwrites nothing. "
            "Name a new data folder and, on PostgreSQL, a new database."
        )
    files, models = _checked_files(folder, sizes), _models(migrations)
    MigrationExecutor(connection).migrate(list(dict(sorted(migrations)).items()))  # each app's last
    try:
        _copy_files(files - {Path(KEY)}, folder, settings.DATA_DIR, shutil.copyfile)
        with transaction.atomic():
            for model in models:
                try:
                    whole = _read_table(model, folder) == rows[model._meta.db_table]
                except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError):
                    whole = False
                if not whole:
                    raise _damaged(f"the table {model._meta.db_table}")
            with connection.cursor() as cursor:
                for sql in connection.ops.sequence_reset_sql(no_style(), models):
                    cursor.execute(sql)
            shutil.copyfile(folder / KEY, settings.DATA_DIR / KEY)
    except BaseException:
        for own in own_folders:
            shutil.rmtree(own, ignore_errors=True)
        raise
    return manifest
