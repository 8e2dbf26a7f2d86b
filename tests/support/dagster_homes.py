"""Spares a test's process the work that Dagster repeats for each SQLite database and statement.

The homes are still real ones, made by Dagster. A command that a test starts as a new program gets
none of this, and so meets Dagster as users do.
"""

import sqlalchemy
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage
from dagster._core.storage.sql import get_alembic_config

from caption_assets.orchestration import internals

_STORAGES = (sqlite_event_log, sqlite_run_storage, sqlite_schedule_storage)


def read_migrations_once():
    """At once, and also for the tests that open Dagster's home without our command line."""
    internals.read_migrations_once()
    ScriptDirectory.from_config(get_alembic_config(sqlite_run_storage.__file__)).get_heads()


def reuse_engines():
    """Dagster makes a new engine, and so compiles its SQL anew, for each statement. Its engines
    keep no connection open, so one still works after a test has deleted its home."""
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as first:
        dialect = first.dialect
    compiled = sqlalchemy.util.LRUCache(1000)
    engines = sqlalchemy.util.LRUCache(100)

    def create_engine(url, **options):
        key = url, repr(options)
        if (engine := engines.get(key)) is None:
            engine = sqlalchemy.create_engine(url, **options)
            # Compiled SQL is kept by dialect.
            engine.dialect = dialect
            engine.update_execution_options(compiled_cache=compiled)
            engine.dispose = lambda: None  # There is no connection to close.
            sqlalchemy.event.listen(engine, "connect", _never_wait_for_the_disk)
            engines[key] = engine
        return engine

    for storage in _STORAGES:
        storage.create_engine = create_engine


def _never_wait_for_the_disk(connection, _):
    """Only a power cut could tell the difference."""
    connection.execute("PRAGMA synchronous = OFF")
