"""Schema versions. Alembic is imported only to upgrade a file."""

from pathlib import Path

import sqlalchemy as sa

from store import tables
from store.errors import InputError

APPLICATION_ID = 0x54484B46  # "THKF": marks the file as ours
REVISIONS = ("0001", "0002")
HEAD = REVISIONS[-1]


def revision_of(connection: sa.Connection, path: Path) -> str | None:
    """The file's schema revision, or None if it is blank. Another program's file, or a newer one, is refused."""
    application_id = connection.exec_driver_sql("PRAGMA application_id").scalar_one()
    if not application_id and not connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar_one():
        return None
    if application_id != APPLICATION_ID:
        raise InputError(f"{path} is another program's database, and was left as it is. Give --db another path.")
    revision: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if revision not in REVISIONS:
        raise InputError(
            f"{path} was written by a newer thinkfirst (schema {revision}). Upgrade thinkfirst to open it."
        )
    return revision


def create(connection: sa.Connection) -> None:
    """Give a blank file the schema that all the migrations together would."""
    tables.create_all(connection)
    connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    connection.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (HEAD,))
    connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")


def upgrade(connection: sa.Connection) -> None:
    """Run the missing migrations inside the caller's transaction, so that a failure leaves nothing behind."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, HEAD)
    connection.exec_driver_sql(f"PRAGMA application_id = {APPLICATION_ID}")
