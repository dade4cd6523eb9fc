import csv
import gzip
import json
import os
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from store import export, filters
from store.database import Database
from store.queries import list_runs
from store.spreadsheet import guard, unguard
from tests.support.commands import thinkfirst
from tests.support.stores import problems, store_run

DB = "thinkfirst.db"


def test_an_export_names_its_format_and_holds_the_whole_dataset():
    store_run(DB, [1, 0], data=problems(5))
    store_run(DB, [1], planner="sonnet")
    lines = [json.loads(line) for line in thinkfirst("export", "--run", "none").out.splitlines()]
    assert lines[0]["format_version"] == 2
    kinds = ["header", "dataset", *["problem"] * 5, "run", *["selected"] * 2, *["trace"] * 2, "end"]
    assert [line["type"] for line in lines] == kinds


def test_the_files_name_chooses_its_form():
    store_run(DB, [1, 0])
    assert thinkfirst("export", "--output", "out.csv.gz", "--json").json["traces"] == 2
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).startswith(b'\xef\xbb\xbf"format_version"')
    assert thinkfirst("export", "--output", "out.xlsx").status == 2


@pytest.mark.parametrize("target", [DB, f"{DB}-wal", "link.jsonl", "hard.jsonl", "other.db", ".", "missing/out.jsonl"])
def test_an_export_never_replaces_a_database(target):
    store_run(DB, [1])
    store_run("other.db", [1])
    Path("link.jsonl").symlink_to(DB)
    os.link(DB, "hard.jsonl")
    before = Path(DB).read_bytes(), Path("other.db").read_bytes()
    result = thinkfirst("export", "--output", target)
    assert result.status == 2 and result.err.count("\n") == 1
    assert (Path(DB).read_bytes(), Path("other.db").read_bytes()) == before


def test_a_failed_export_leaves_the_earlier_file(monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    store_run(DB, [1])
    Path("out.jsonl").write_text("earlier")
    monkeypatch.setattr(export, "_plan_lines", full_disk)
    assert thinkfirst("export", "--output", "out.jsonl").status == 1
    assert Path("out.jsonl").read_text() == "earlier"
    assert not list(Path().glob(".*partial"))


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        "+x",
        "-x",
        "@SUM(A1)",
        " =1",
        "\t1",
        "\n=1",
        "025",
        "4320004330100004",
        "1/2",
        "1e5",
        "TRUE",
        "Mar 3",
        "'a",
    ],
)
def test_what_a_spreadsheet_would_run_or_convert_is_guarded(text):
    assert guard(text) == f"'{text}"
    assert unguard(guard(text)) == text


@pytest.mark.parametrize("text", ["18", "-10", "2.5", "0", "a = b", "\\frac{1}{2}", "3 apples", ""])
def test_other_text_is_left_alone(text):
    assert guard(text) == text


def test_csv_has_a_row_for_each_trace_with_its_text_guarded():
    data = [replace(problems(2)[0], text='=HYPERLINK("x"),\né', gold="007"), problems(2)[1]]
    store_run(DB, [1, "error"], data=data, name="@run")
    thinkfirst("export", "--to", "csv", "--output", "out")
    with Path("out").open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["problem"], first["gold"], first["run"]) == ('\'=HYPERLINK("x"),\né', "'007", "'@run")
    assert (first["correct"], second["correct"], second["status"]) == ("True", "", "error")


def test_memory_does_not_grow_with_the_traces(monkeypatch):
    monkeypatch.setattr(filters, "_CHUNK", 10)

    def peak(count):
        store_run(f"{count}.db", [1] * count, data=[replace(each, text="x" * 20_000) for each in problems(count)])
        with Database.open(f"{count}.db") as database, database.read() as connection, Path("out").open("w") as out:
            tracemalloc.start()
            export.write_jsonl(connection, list_runs(connection), out, unused_plans=True)
            used = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return used

    assert peak(30) * 1.5 > peak(150)
