"""What the report writes, from a store in which every name and text is hostile."""

import base64
import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from stats.report.plots import paneled, render
from store.database import Database
from store.generations import add_generation
from store.records import Generation, NewTrace, Problem
from tests.support.commands import thinkfirst
from tests.support.stores import store_run, verdict

NAME = "=$\\frac{$ <b>|*a*_&#%~^[x](y)"
TEXT = "</pre><script>alert(1)</script><img src=//example.invalid> \x1b[31m {{ 7 * 7 }}"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    db, data = folder / "runs.db", [Problem(f"<i>{at}", TEXT, "1", stored_key=f"key{at}") for at in range(4)]
    with Database.open(db, write=True) as database, database.write() as connection:
        call = add_generation(connection, Generation("key", "completion", TEXT))
    for planner, scores in (("none", (1, 1, 0, 0)), (NAME, (1, 0, 1, 1)), ("self", (1, 1, 1, 0))):
        traces = [NewTrace(call, plan=TEXT, plan_shown=TEXT, verdicts=(verdict(score),)) for score in scores]
        store_run(db, traces, data=data, benchmark=f"-{NAME}", planner=planner)
    result = thinkfirst("report", "--db", db, "--output", folder / "out", "--to", "html,md,latex,csv,png,svg,pdf")
    assert result.status == 0, result.err
    return folder / "out"


def test_the_page_is_self_contained_and_text_stays_text(written):
    html = (written / "report.html").read_text(encoding="utf-8")
    page = Page(html)
    assert not page.tags & {"script", "i"}
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert "url(" not in html
    assert NAME in page.text
    assert page.text.count(TEXT.replace("\x1b", "\\x1b")) == 3 * 4  # three examples: problem, plan, two completions
    assert "Fixed, one of 2" in page.text
    assert "Broken, one of 1" in page.text
    assert "GSAI-ML/LLaDA-8B-Instruct" in page.text
    (image,) = (link for link in page.links if link.startswith("data:image"))
    assert NAME in "".join(ElementTree.fromstring(base64.b64decode(image.partition(",")[2])).itertext())


def test_markdown_renders_to_the_same_text(written):
    html = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .render((written / "table-planners.md").read_text(encoding="utf-8"))
    )
    page = Page(html)
    assert page.tags == {"h3", "table", "thead", "tbody", "tr", "th", "td", "strong", "p"}
    assert f"{NAME} (run 2)" in page.text


def test_latex_has_no_command_or_column_of_the_users(written):
    source = (written / "table-planners.tex").read_text(encoding="utf-8")
    source = source.replace(r"\allowbreak{}", "")
    assert r"=\$\textbackslash{}frac\{\$ \textless{}b\textgreater{}\textbar{}{*}a{*}\_\&\#\%" in source
    rows = [line for line in source.splitlines() if line.endswith(r" \\") and "multicolumn" not in line]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {5}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_and_figure_fits_a_two_column_page(written):
    inputs = "".join(rf"\input{{{path.name}}}" for path in sorted(written.glob("*.tex")))
    assert "figure-planners.tex" in inputs
    preamble = r"\documentclass[twocolumn]{article}\usepackage{array,booktabs,graphicx}"
    (written / "paper.ltx").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.ltx"], cwd=written, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log
    assert not re.search("Overfull|too large", log)


def test_an_exported_figure_has_a_key_but_no_title_or_number(written):
    text = "".join(ElementTree.parse(written / "figure-planners.svg").getroot().itertext())
    assert "inconclusive" in text
    assert not re.search("Figure|Accuracy by planner", text)


def test_a_heading_that_all_panels_share_is_in_the_caption_alone():
    (figure,) = paneled("id", "Title", "Caption.", [("ours · tutor", lambda axes: None)] * 2, {})
    assert figure.caption == "ours · tutor. Caption." and b"tutor" not in render([figure], "svg")


def test_csv_has_numbers_with_their_intervals_and_no_formula(written):
    with (written / "table-planners.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["Condition"]: row for row in csv.DictReader(file)}
    row = rows[f"'{NAME}"]
    assert row["Group"].startswith("'-")
    assert float(row["Accuracy low"]) < float(row["Accuracy"]) == 0.75 < float(row["Accuracy high"])
    assert (float(row["Lift"]), row["Verdict"]) == (0.25, "inconclusive")


def test_figures_come_in_three_formats(written):
    assert (written / "figure-planners.png").read_bytes().startswith(b"\x89PNG")
    assert (written / "figure-planners.pdf").read_bytes().startswith(b"%PDF")
    assert NAME in "".join(ElementTree.parse(written / "figure-planners.svg").getroot().itertext())


def test_the_suffix_chooses_the_format_and_json_alone_writes_nothing():
    store_run("thinkfirst.db", [1, 0])
    assert thinkfirst("report", "--json").json["files"] == []
    assert not Path("report.html").exists()
    assert thinkfirst("report", "--output", "tables.md").status == 0
    assert Path("tables.md").read_text(encoding="utf-8").startswith("### ")
