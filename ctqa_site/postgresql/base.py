"""PostgreSQL, with the three properties of SQLite that the apps rely on.

Transactions take turns, text has no length limit, and JSON comes back exactly as it was written.
So one code serves both, and every SQLite site can move.
"""

from datetime import UTC
from typing import Any

from django.db.backends.base.operations import BaseDatabaseOperations
from django.db.backends.postgresql import base, operations
from django.db.models.fields.json import KeyTransform

WRITE_LOCK = int.from_bytes(b"ctqa")


class DatabaseOperations(operations.DatabaseOperations):
    adapt_json_value = BaseDatabaseOperations.adapt_json_value

    def adapt_datetimefield_value(self, value: Any) -> Any:
        # A filter may carry an offset of up to 24 hours, and PostgreSQL takes only 16.
        return value and value.astimezone(UTC)


class DatabaseWrapper(base.DatabaseWrapper):
    ops_class = DatabaseOperations
    # jsonb would sort the keys, and with them the rows of tables and the columns of exports.
    data_types = base.DatabaseWrapper.data_types | {"CharField": "varchar", "JSONField": "text"}

    def set_autocommit(self, autocommit: bool, *arguments: Any, **options: Any) -> None:
        super().set_autocommit(autocommit, *arguments, **options)
        if not autocommit:  # the outermost `atomic` begins
            try:
                with self.cursor() as cursor:
                    cursor.execute("SELECT pg_advisory_xact_lock(%s)", [WRITE_LOCK])
            except Exception:
                self.close()  # or it would stay in a transaction that no `atomic` will end
                raise


def _key_in_text(self: Any, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
    column, parameters, keys = self.preprocess_lhs(compiler, connection)
    return f"({column}::jsonb {self.postgres_nested_operator} %s)", (*parameters, keys)


KeyTransform.as_postgresql = _key_in_text  # type: ignore[method-assign]
