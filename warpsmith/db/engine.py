"""Opening a database: SQLite by path or PostgreSQL by URL, brought up to the current schema."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import StaticPool

from warpsmith.db.tables import HEAD, VERSION_TABLE, metadata
from warpsmith.errors import SetupError

_MIGRATION_LOCK = 0x77617270


def parse_location(location: str) -> sa.URL:
    if "://" not in location:
        return sa.URL.create("sqlite", database=str(Path(location).expanduser().absolute()))
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise SetupError("--db is neither a path nor a valid URL") from None
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise SetupError(f"--db takes a file's path or a postgresql:// URL, not {url.drivername}://")
    return url


def sqlite_file(url: sa.URL) -> Path | None:
    return Path(url.database) if url.get_backend_name() == "sqlite" and url.database else None


def shown(url: sa.URL) -> str:
    return str(sqlite_file(url) or url.difference_update_query(["password"]).render_as_string(hide_password=True))


def cause_of(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).strip().partition("\n")[0]


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")


@contextlib.contextmanager
def _exclusively(connection: sa.Connection) -> Iterator[None]:
    """One transaction that no other migration runs beside."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        yield
        connection.commit()
        return
    # SQLite does not wait for its turn to change the journal mode, so the folder serves as the lock.
    folder = os.open((sqlite_file(connection.engine.url) or Path("x")).parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield
        connection.commit()
    finally:
        os.close(folder)


def _migrate(engine: sa.Engine) -> None:
    with engine.connect() as connection:
        tables = set(sa.inspect(connection).get_table_names())
        if VERSION_TABLE in tables:
            if connection.scalar(sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE))) == HEAD:
                return
        elif tables & metadata.tables.keys() or (tables and engine.dialect.name == "sqlite"):
            raise SetupError(f"{shown(engine.url)} is another program's database; it was left as it is")

        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        try:
            with _exclusively(connection):
                command.upgrade(settings, "head")
        except util.CommandError:
            raise SetupError(f"{shown(engine.url)} was written by a newer Warpsmith; upgrade to open it") from None


def open_engine(url: sa.URL | None) -> sa.Engine:
    """With no URL the database is in memory."""
    try:
        if url is None:
            engine = sa.create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
        elif file := sqlite_file(url):
            if file.is_dir():
                raise SetupError(f"{file} is a folder, and --db takes a file")
            file.parent.mkdir(parents=True, exist_ok=True)
            engine = sa.create_engine(url, connect_args={"timeout": 60}, pool_timeout=None)
        else:
            engine = sa.create_engine(url, connect_args={"connect_timeout": 10}, pool_pre_ping=True, pool_timeout=None)
        if engine.dialect.name == "sqlite":
            sa.event.listen(engine, "connect", _configure_sqlite)
        _migrate(engine)
    except ImportError:
        raise SetupError("PostgreSQL needs a driver: pip install 'psycopg[binary]' (the `postgres` extra)") from None
    except (sa.exc.DBAPIError, OSError) as error:
        cause = cause_of(error) if isinstance(error, sa.exc.DBAPIError) else error.strerror
        raise SetupError(f"cannot open the database {shown(url) if url else 'in memory'}: {cause}") from None
    return engine
