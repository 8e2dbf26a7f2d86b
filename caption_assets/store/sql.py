"""DuckDB, set up to read only what it is handed."""

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

_local = threading.local()


def query(sql: str, **tables: "pa.Table") -> list[tuple[Any, ...]]:
    """Run `sql` over Arrow tables, named by keyword."""
    with _connection().cursor() as cursor:
        for name, table in tables.items():
            cursor.register(name, table)
        return cursor.execute(sql).fetchall()


def _connection() -> "duckdb.DuckDBPyConnection":
    import duckdb

    if not hasattr(_local, "connection"):
        _local.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "enable_external_access": False,
                "threads": 2,
            }
        )
    connection: duckdb.DuckDBPyConnection = _local.connection
    return connection
