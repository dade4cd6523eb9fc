import csv
import datetime
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.data.tables import GOLD_NAMES, PROBLEM_NAMES, cell_text, find_column, read_table, reading
from agents.data.tables.encodings import decode
from store import InputError

ROWS = [
    {"id": "007", "question": 'Zoë pays €2, for a "café"; how much?', "answer": "2"},
    {"id": "008", "question": "Two lines:\nhow many?", "answer": "025"},
]


def delimited(delimiter=",", rows=ROWS):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def saved(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def workbook(**sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def values(path):
    return [row.values for row in read_table(path)]


CSV, LINES = delimited(), "".join(json.dumps(row) + "\n" for row in ROWS)
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
AS_SAVED = {
    "clean.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "utf16.txt": delimited("\t").encode("utf-16"),
    "utf16-unmarked.csv": CSV.encode("utf-16-be"),
    "windows.CSV": CSV.encode("cp1252"),
    "semicolons.csv": delimited(";"),
    "hint.csv": "sep=|\n" + delimited("|"),
    "commas.tsv": CSV,
    "blank-rows.csv": "\n,,\n" + CSV.replace("008", ",,\n\n008") + " \n",
    "title.csv": "My questions, March\nMade by us,,\n\n" + CSV,
    "title-and-semicolons.csv": "Questions, answers, and more\n" + delimited(";"),
    "joined.csv": CSV.replace("008", "\ufeffid,question,answer\n008"),
    "spaced.csv": CSV.replace("id,question,answer", " id , question, answer ,"),
    "guarded.csv": CSV.replace("025", '"=""025"""'),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "clean.jsonl": LINES,
    "powershell.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "pretty.jsonl": "".join(json.dumps(row, indent=2) + ",\n" for row in ROWS),
    "lines.json": LINES,
    "list.jsonl": json.dumps(ROWS),
    "no-suffix": LINES,
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "split.json": json.dumps({"columns": list(COLUMNS), "data": [list(row.values()) for row in ROWS]}),
    "keyed.json": json.dumps({row["id"]: {"question": row["question"], "answer": row["answer"]} for row in ROWS}),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_rows_of_a_clean_one(name):
    assert values(saved(name, AS_SAVED[name])) == ROWS


def test_rows_know_the_line_where_they_start_and_what_is_skipped_is_said(caplog):
    table = read_table(saved("a.csv", 'Title\n\nquestion,answer\n"a\nb",1\n\nc,2\n'))
    assert [table.where(row) for row in table] == ["a.csv, line 4", "a.csv, line 7"]
    assert "'Title'" in caplog.text
    assert [row.line for row in read_table(saved("a.jsonl", '\n{"a": 1}\n\n{"a": "\u2028"}\n{"a": 3}'))] == [2, 4, 5]


def test_a_datum_that_looks_like_a_column_name_is_not_the_header():
    assert values(saved("a.csv", "q,kind\nWhy?,question\n")) == [{"q": "Why?", "kind": "question"}]


def test_one_column_keeps_its_commas_and_an_unquoted_tsv_its_quotation_marks():
    assert values(saved("a.csv", "question\nIf a, then b?\n")) == [{"question": "If a, then b?"}]
    assert values(saved("a.tsv", 'question\tanswer\n"Hi," he said\t1\n'))[0]["question"] == '"Hi," he said'


REFUSED = {
    "comma.csv": ("question,answer\na,1\nb, c,2\n", "line 3 has 3 cells.*quotes"),
    "quote.csv": ('question,answer\na,1\n"b,2\nc,3\n', "line 3: a quoted value is not closed"),
    "header.csv": ("question,answer\n", "only a header"),
    "empty.jsonl": ("", "no rows"),
    "cut.csv": ("question\néé\né".encode()[:-1], "line 3.*--encoding"),
    "swallowed.csv": ('question,answer\n"Double 3.,6\n2+2?,4\nFeet in 24",2\n', "line 2.*runs on to line 4"),
    "swallowed.txt": ('id;question;answer\n1;"Double 3.;six\n\n2;Feet in 24";two\n', "line 2.*runs on to line 4"),
    "prose.csv": ('question,answer\n"Hm, double 3.,6\nFeet in 24",2\n', "line 2.*runs on to line 3"),
    "ragged.tsv": ('question\tanswer\tnote\n"Double 3.\t6\nFeet in 24"\t2\tx\n', "line 2.*runs on to line 3"),
    "wide.csv": (",".join(map(str, range(16_000))) + "\n1\n", "16,000 columns"),
    "binary.csv": (b"question\nab\0" + b"c" * 20, "line 2 has a NUL"),
    "cut.jsonl": (LINES[:-9], "line 2.*ends in the middle"),
    "latex.jsonl": ('{"question": "\\sqrt{2}"}', "line 1.*backslash twice"),
    "scalar.jsonl": ('{"a": 1}\n"text"\n', "line 2.*not an object"),
    "twice.jsonl": ('{"answer": 1, "answer": 2}', "'answer' is given twice"),
    "surrogate.jsonl": ('{"question": "\\ud83d"}', "half of a character"),
    "digits.jsonl": ('{"answer": ' + "9" * 5000 + "}", "line 1.*digits"),
    "deep.jsonl": ('{"a":' * 65 + "1" + "}" * 65, "nested more than 64"),
    "deeper.json": ("[" * 100_000, "nested more than 64"),
    "splits.json": (json.dumps({"train": ROWS, "test": ROWS}), "several lists.*'train', 'test'"),
    "page.csv": ("<!DOCTYPE html><p>Sign in", "web page"),
    "pointer.jsonl": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "Save it as plain xlsx"),
    "cut.xlsx": (b"PK\x03\x04abc", "cannot be read as an xlsx"),
    "cut.parquet": (b"PAR1abc", "cannot be read as Parquet"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-9], "half-finished"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_be_read_is_refused_in_one_line_with_the_cause(name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"^{name}.*{message}") as refusal:
        read_table(saved(name, content))
    assert "\n" not in str(refusal.value)


def test_a_missing_file_a_folder_and_a_file_past_the_limit_are_refused(monkeypatch):
    for path, message in ((Path("absent.csv"), "does not exist"), (Path(), "is a folder")):
        with pytest.raises(InputError, match=message):
            read_table(path)
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    for path in (saved("a.csv", CSV * 100), saved("a.csv.gz", gzip.compress(CSV.encode() * 100))):
        with pytest.raises(InputError, match="holds more than"):
            read_table(path)


def test_a_sheet_is_read_as_its_author_saw_it(caplog):
    rows = [["My set"], [], [None, "id", "question", "answer"], [None, 7, "a_x000D_\nb", 0.1 + 0.2]]
    rows += [[None, 8, "share", 0.07], [None, 9, "when", datetime.date(2024, 3, 4)]]
    book = workbook(Notes=[["Read me"]], Data=rows)
    book["Data"]["B4"].number_format, book["Data"]["D5"].number_format = "000", "0%"
    book.save("a.xlsx")
    table = read_table(Path("a.xlsx"))
    assert [list(row.values.values()) for row in table] == [
        ["007", "a\nb", 0.3],
        [8, "share", "7%"],
        [9, "when", "2024-03-04"],
    ]
    assert table.where(table.rows[0]) == "a.xlsx, row 4" and "skipped 'Notes'" in caplog.text


def test_two_sheets_of_data_and_a_formula_without_a_result_are_refused():
    rows = [["question", "answer"], ["a", 1]]
    workbook(Train=rows, Test=rows).save("two.xlsx")
    workbook(Data=[*rows, ["b", "=1+1"]]).save("formula.xlsx")
    for name, message in (("two.xlsx", "'Train', 'Test'"), ("formula.xlsx", "formula in B3 has no saved result")):
        with pytest.raises(InputError, match=message):
            read_table(Path(name))


def test_a_sheet_or_a_parquet_file_with_too_many_cells_is_refused(monkeypatch):
    import pyarrow
    from pyarrow import parquet

    workbook(Data=[["question", "answer"], *[["a", 1]] * 9]).save("a.xlsx")
    parquet.write_table(pyarrow.table({"question": ["a"] * 9, "answer": [1] * 9}), "a.parquet")
    monkeypatch.setattr("agents.data.tables.table.MAX_CELLS", 10)
    for name in ("a.xlsx", "a.parquet", saved("a.csv", "question,answer\n" + "a\n" * 9)):
        with pytest.raises(InputError, match="10 cells"):
            read_table(Path(name))


@pytest.mark.parametrize("nest", ["flat", "list", "struct"])
def test_a_small_parquet_file_that_expands_enormously_is_refused_unexpanded(nest):
    import pyarrow
    from pyarrow import parquet

    column = pyarrow.DictionaryArray.from_arrays([0] * 12_000, ["x" * 100_000])
    if nest == "list":
        column = pyarrow.ListArray.from_arrays([0, 12_000], column)
    elif nest == "struct":
        column = pyarrow.StructArray.from_arrays([column], ["stem"])
    parquet.write_table(pyarrow.table({"question": column}), "a.parquet", store_schema=False)
    with pytest.raises(InputError, match="unpacks to more than 64 MiB"):
        read_table(Path("a.parquet"))


def test_empty_cells_far_to_the_right_are_read_in_a_few_rows_and_refused_in_many():
    for name, count in (("few.xlsx", 3), ("many.xlsx", 200)):
        book = workbook(Data=[["question", "answer"], *[["a", 1]] * count])
        for row in range(count):
            book["Data"][f"XFD{row + 2}"].number_format = "0.0"
        book.save(name)
    assert values(Path("few.xlsx")) == [{"question": "a", "answer": 1}] * 3
    with pytest.raises(InputError, match=r"reaches to XFD.*Delete the unused columns"):
        read_table(Path("many.xlsx"))


SHOWN = [
    (datetime.time(3, 30), "h:mm", "3:30"),
    (datetime.time(0, 3, 30), "mm:ss", "03:30"),
    (datetime.time(15, 30), "[$-409]h:mm\\ AM/PM;@", "3:30 PM"),
    (datetime.timedelta(hours=27, minutes=5), "[h]:mm", "27:05"),
    (datetime.time(0, 1, 2, 500_000), "m:ss.0", "1:02.5"),
    (0.25, "0.0 %", "25%"),
    (1, "#,##0.00\\ %", "100%"),
    (1 / 3, "0.0%", "33.3%"),
    (25, '0"%"', 25),
    (10 / 3, "0.00", 3.33),
    (2.675, '_("$"* #,##0.00_);[Red](#,##0.00)', 2.68),
    (-2.5, '0 "km/h"', -3),
    (18, "0.00", 18),
    (1 / 3, "# ?/?", "1/3"),
    (0.5, "# ?/?", 0.5),
    (123456, "0.00E+00", 123000),
    (10 / 3, "General", 3.33333333333333),
    (0.125, "@", 0.125),
]


def test_numbers_and_times_are_read_as_the_sheet_shows_them_and_rounding_is_said(caplog):
    book = workbook(Data=[["question", "answer"], *(["a", value] for value, _, _ in SHOWN)])
    for row, (_, number_format, _) in enumerate(SHOWN, 2):
        book["Data"][f"B{row}"].number_format = number_format
    book.save("a.xlsx")
    assert [row["answer"] for row in values(Path("a.xlsx"))] == [shown for _, _, shown in SHOWN]
    assert (
        "6 number(s) were read rounded" in caplog.text and "B9 holds 0.333333333333333 and shows 33.3%" in caplog.text
    )


@pytest.mark.parametrize(("text", "encoding"), [("5 zł", "cp1250"), ("3×4", "gbk"), ("Сколько?", "cp1251")])
def test_another_encoding_gets_a_notice_that_names_the_flag_and_is_right_with_it(text, encoding, caplog):
    path = saved("a.csv", f"question\n{text}\n".encode(encoding))
    assert read_table(path, encoding=encoding).rows[0].values == {"question": text} and not caplog.text
    read_table(path)
    assert "line 2 looks wrong, name the file's encoding with --encoding" in caplog.text
    for wrong, message in (("utf-8", "line 2: these bytes are not utf-8"), ("zip", "no encoding 'zip'")):
        with pytest.raises(InputError, match=message):
            read_table(path, encoding=wrong)


@pytest.mark.parametrize(("text", "encoding"), [("½ £", "utf-16-le"), ("é", "utf-16-be"), ("\x1b[31mred", "utf-16-le")])
def test_a_few_characters_of_unmarked_utf16_are_never_misread_and_need_their_encoding_named(text, encoding):
    with pytest.raises(InputError, match="--encoding"):
        decode(text.encode(encoding), Path("a.txt"))
    assert decode(text.encode(encoding), Path("a.txt"), encoding) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("question\ncafé", "cp1252"), ("½ £", "utf-16"), ("é", "utf-8"), ("\x1b[31mred\x1b[0m\n", "utf-8")],
)
def test_a_very_short_file_is_decoded_as_a_long_one_is(text, encoding):
    assert decode(text.encode(encoding), Path("a.txt")) == text


def test_a_number_stored_as_text_that_reads_two_ways_gets_a_notice_with_its_cell(caplog):
    workbook(data=[["question", "answer"], ["a", 1.125], ["b", "2.5"], ["c", "1.250"]]).save("a.xlsx")
    read_table(Path("a.xlsx"))
    assert "1 number(s) are stored as text" in caplog.text and "B4 holds '1.250'" in caplog.text


def test_a_file_beside_the_data_stays_unicode_whatever_encoding_the_data_has():
    for encoding in ("utf-8", "utf-16", "cp1250"):
        path = saved("a.csv", "plan\n5 zł.\n".encode(encoding))
        assert read_table(path, otherwise="cp1250").rows[0].values == {"plan": "5 zł."}


def test_a_value_of_several_lines_with_commas_in_its_prose_is_one_value(caplog):
    for text in ("Tom has 3, Ann has 4.\nHow many?", "He has 1,200 eggs.\nHow many, then?"):
        assert values(saved("a.csv", f'question,answer\n"{text}",7\n')) == [{"question": text, "answer": "7"}]
    assert len(values(saved("a.csv", 'question,answer\n"a\nb",1\n"c\nd",2\n"Pay 1,200\nLeft?",3\n'))) == 3
    assert not caplog.text


def test_parquet_values_become_json_values():
    import pyarrow
    from pyarrow import parquet

    columns = {"a": pyarrow.array([0.1], "float32"), "b": [float("nan")], "c": [datetime.date(2024, 3, 4)]}
    parquet.write_table(pyarrow.table({**columns, "d": [{"e": [b"text"]}]}), "a.parquet")
    assert values(Path("a.parquet")) == [{"a": 0.1, "b": None, "c": "2024-03-04", "d": {"e": ["text"]}}]


def test_a_column_is_found_by_its_usual_names_or_the_users_choice():
    table = read_table(saved("a.csv", "Task ID,PROBLEM,question,Gold Answer,answer\n1,a,a,2,3\n"))
    assert find_column(table, PROBLEM_NAMES) == "PROBLEM"
    assert find_column(table, GOLD_NAMES) == "Gold Answer"
    assert find_column(table, GOLD_NAMES, "task_id") == "Task ID"
    assert find_column(table, ("plan",)) is None
    with pytest.raises(InputError, match=r"no column 'label'.*'Task ID'"):
        find_column(table, GOLD_NAMES, "label")


@pytest.mark.parametrize("header", ["answer,target", "answer,answer"])
def test_two_columns_that_fit_and_differ_are_ambiguous(header):
    table = read_table(saved("a.csv", f"{header}\n1,1\n2,3\n"))
    with pytest.raises(InputError, match=r"line 3.*--gold-column"):
        find_column(table, GOLD_NAMES, flag="--gold-column")


def test_a_cell_has_one_text_in_every_format():
    assert [cell_text(value) for value in (18, 18.0, " 18 ", 1e-7, None)] == ["18", "18", "18", "0.0000001", ""]


cells = st.text(st.sampled_from("ab01 ,;|\t\n\"'é€#"), min_size=1, max_size=12).map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(
    st.lists(st.fixed_dictionaries({"question": cells, "answer": cells}), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_reads_back_as_it_was_written(tmp_path_factory, rows, delimiter, encoding):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    assert values(saved(path, delimited(delimiter, rows).encode(encoding))) == rows


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from(sorted(AS_SAVED)), st.integers(0, 200), st.integers(0, 9), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, name, start, length, patch):
    whole = AS_SAVED[name] if isinstance(AS_SAVED[name], bytes) else AS_SAVED[name].encode()
    path = saved(tmp_path_factory.getbasetemp() / name, whole[:start] + patch + whole[start + length :])
    try:
        assert json.dumps(values(path), ensure_ascii=False, allow_nan=False).encode()
    except InputError as refusal:
        assert str(refusal).startswith(str(path)) and "\n" not in str(refusal)
