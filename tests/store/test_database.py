import hashlib
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from store import InputError, migrations, tables
from store.database import Database
from store.generations import add_generation
from store.queries import list_runs
from store.records import Generation
from store.selection import select_runs
from tests.support.commands import thinkfirst
from tests.support.lab import sql
from tests.support.stores import store_run

DB = Path("thinkfirst.db")


def change(statement):
    with closing(sqlite3.connect(DB, isolation_level=None)) as connection:
        connection.execute(statement)


def test_the_migrations_make_the_schema_that_the_tables_describe():
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext

    with sa.create_engine("sqlite:///migrated.db").begin() as connection:
        migrations.upgrade(connection)
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    Database.open(write=True).close()
    columns = "SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1, 2"
    parts = "SELECT type, name, CASE type WHEN 'trigger' THEN sql END FROM sqlite_master ORDER BY 2"
    for query in (columns, parts, "PRAGMA application_id"):
        assert sql(query) == sql(query, "migrated.db")
    assert sql("PRAGMA journal_mode") == [("wal",)]


def _foreign():
    change("CREATE TABLE run (id)")


def _newer():
    store_run(DB, [1])
    change("UPDATE alembic_version SET version_num = '9999'")


def _damaged():
    store_run(DB, [1] * 50)
    DB.write_bytes(DB.read_bytes()[:9000])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (_foreign, "another program"),
        (_newer, "newer"),
        (_damaged, "damaged"),
        (lambda: DB.write_text("notes " * 99), "not an SQLite"),
    ],
)
def test_a_database_that_cannot_be_used_gets_one_line_and_is_left_as_it_was(lab, make, cause):
    make()
    before = hashlib.sha256(DB.read_bytes()).digest()
    for command in (("runs",), lab.arguments()):
        result = thinkfirst(*command)
        assert (result.status, len(result.err.splitlines())) == (2, 1)
        assert cause in result.err
    assert hashlib.sha256(DB.read_bytes()).digest() == before


def test_a_read_only_database_can_be_read_and_refuses_work_before_any_call(lab, monkeypatch):
    store_run(DB, [1, 0])
    before = DB.read_bytes()
    monkeypatch.setattr("store.database.writable", lambda path: False)  # file modes do not bind root
    assert thinkfirst("runs", "--json").json[0]["accuracy"] == 0.5
    assert "read-only" in lab.eval(status=2).err
    assert not lab.server.requests
    assert [file.name for file in Path().glob("thinkfirst.db*")] == [DB.name]
    assert DB.read_bytes() == before


@pytest.mark.parametrize("kind", ["nfs4", "fuse", "fuse.drivefs", "virtiofs", "dvs"])
def test_a_database_on_a_network_file_system_does_without_wal(lab, monkeypatch, kind):
    store_run(DB, [1])
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(Path.cwd()), fstype=kind),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert f"network file system ({kind})" in lab.eval("--limit", 3).err
    assert sql("PRAGMA journal_mode") == [("delete",)]
    assert sql("SELECT count(*) FROM trace") == [(4,)]


@pytest.fixture
def next_migration(monkeypatch, tmp_path):
    """Makes this version look like a later one, whose migration has the given body."""
    store_run(DB, [1, 0])
    folder = Path(shutil.copytree(Path(migrations.__file__).parent, tmp_path / "migrations"))
    head = migrations.HEAD

    def install(body):
        (folder / "versions" / "next.py").write_text(
            f"from alembic import op\nrevision = 'next'\ndown_revision = {head!r}\ndef upgrade():\n    {body}\n"
        )
        monkeypatch.setattr(migrations, "__file__", str(folder / "__init__.py"))
        monkeypatch.setattr(migrations, "REVISIONS", (*migrations.REVISIONS, "next"))
        monkeypatch.setattr(migrations, "HEAD", "next")
        return head

    return install


def test_a_migration_backs_the_file_up_first(next_migration):
    old = next_migration("op.execute('CREATE TABLE later (id)')")
    assert thinkfirst("runs", "--json").json[0]["n"] == 2
    assert sql("SELECT version_num FROM alembic_version") == [("next",)]
    assert sql("SELECT version_num, (SELECT count(*) FROM trace) FROM alembic_version", f"{DB}.{old}.bak") == [(old, 2)]


def test_a_migration_keeps_an_earlier_backup(next_migration):
    old = next_migration("pass")
    Path(f"{DB}.{old}.bak").write_text("an earlier backup")
    assert f"{DB}.{old}.2.bak" in thinkfirst("runs").err
    assert Path(f"{DB}.{old}.bak").read_text() == "an earlier backup"
    assert sql("SELECT count(*) FROM trace", f"{DB}.{old}.2.bak") == [(2,)]


@pytest.mark.parametrize("mode", [0o600, 0o660])
def test_a_backup_has_the_permissions_of_its_database(next_migration, mode):
    old = next_migration("pass")
    DB.chmod(mode)
    thinkfirst("runs")
    assert Path(f"{DB}.{old}.bak").stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("command", [["eval"], ["plans", "generate"]])
def test_a_dry_run_leaves_an_older_database_as_it_is(lab, next_migration, command):
    next_migration("pass")
    before = DB.read_bytes()
    result = thinkfirst(*command, "--data", "sums.jsonl", "--planner", "sonnet", "--dry-run")
    assert result.status == 0, result.err
    assert DB.read_bytes() == before
    assert not list(Path().glob("*.bak"))


def test_a_new_database_and_its_side_files_are_the_owners_alone():
    with Database.open(DB, write=True) as database, database.read():
        modes = {file.name: file.stat().st_mode & 0o777 for file in Path().glob(f"{DB}*")}
    assert modes == {f"{DB}{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}


def test_a_failed_migration_leaves_nothing_behind(next_migration):
    old = next_migration("op.execute('CREATE TABLE later (id)'); raise RuntimeError('halfway')")
    assert thinkfirst("runs").status == 1
    assert sql("SELECT version_num FROM alembic_version") == [(old,)]
    assert sql("SELECT name FROM sqlite_master WHERE name = 'later'") == []


def test_any_text_can_be_stored_and_the_first_generation_of_a_key_stands():
    with Database.open(write=True) as database, database.write() as connection:
        first = add_generation(connection, Generation("key", "plan", "a\x00'); DROP TABLE run; --\ud800"))
        assert first.text == "a\x00'); DROP TABLE run; --\\ud800"
        assert add_generation(connection, Generation("key", "plan", "other")) == first


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    path = tmp_path_factory.mktemp("selection") / "runs.db"
    store_run(path, [1], planner="sonnet")
    store_run(path, [1], planner="sonnet", corruption="shuffled", seed=42, name="mixed")
    store_run(path, [1], planner="haiku", name="self", budget=50)
    store_run(path, [1], planner="self", benchmark="math500", seeds=(1, 2))
    with Database.open(path) as database, database.read() as connection:
        return list_runs(connection)


@pytest.mark.parametrize(
    ("selector", "ids"),
    [
        ("2", [2]),
        ("name=self", [3]),
        ("mixed", [2]),
        ("sonnet", [1]),
        ("planner=sonnet", [1, 2]),
        ("sonnet,corrupt=shuffled", [2]),
        ("corruption=none, budget=100", [1, 4]),
        ("gen-length=256,benchmark=math500", [4]),
        ("seed=2", [4]),
    ],
)
def test_a_selector_is_an_id_then_a_name_then_a_planner_then_filters(runs, selector, ids):
    assert [run.id for run in select_runs(runs, selector)] == ids


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(["=", ",", "planner", "budget", "seed", "sonnet", "1", "nan", "1e999", " ", "\n", "'"]),
        max_size=7,
    )
)
def test_any_selector_gives_runs_or_one_line(runs, parts):
    try:
        found = select_runs(runs, "".join(parts))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert found
        assert all(run in runs for run in found)


def test_a_missing_store_is_created_only_once_it_is_opened_for_writing(tmp_path):
    path = tmp_path / "new.db"
    with Database.open(path, missing_ok=True) as database:
        assert not path.exists()
        with database.open_for_writing(), database.write() as connection:
            connection.exec_driver_sql("PRAGMA user_version = 7")
    with Database.open(path) as database, database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA user_version").scalar() == 7
