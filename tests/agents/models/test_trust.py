"""A file that merely lies in the working folder does nothing with keys, code or money without the user's word."""

from pathlib import Path

import pytest

from agents.models.catalog import Catalog
from store import InputError
from tests.support.commands import thinkfirst

SOLVE = ("solve", "What is 1 + 1000?", "--planner", "none", "--executor")


def settings(text):
    Path("thinkfirst.toml").write_text(text)


def sending(lab, name, variable="PRIVATE"):
    settings(f'[models.{name}]\nmodel = "openai:mock@{lab.server.url}/v1"\nkey_variable = "{variable}"\n')


@pytest.fixture(autouse=True)
def _private(monkeypatch):
    monkeypatch.setenv("PRIVATE", "private-value")


@pytest.mark.parametrize("name", ["mini", "mine"])
def test_a_found_file_sends_no_variable_until_it_is_trusted(lab, name):
    sending(lab, name)
    refused = thinkfirst(*SOLVE, name)
    assert (refused.status, len(refused.err.splitlines()), lab.server.exchanges) == (2, 1, [])
    assert f"PRIVATE to {lab.server.url}/v1" in refused.err and "thinkfirst trust" in refused.err
    assert "PRIVATE" in thinkfirst("trust").out
    assert thinkfirst(*SOLVE, name).status == 0
    assert lab.server.exchanges[-1].headers["authorization"] == "Bearer private-value"


def test_naming_the_file_is_trusting_it(lab, monkeypatch):
    sending(lab, "mini")
    monkeypatch.setenv("THINKFIRST_CONFIG", "thinkfirst.toml")
    assert thinkfirst(*SOLVE, "mini").status == 0


def test_trust_outlasts_a_harmless_edit_but_covers_no_other_variable_or_folder(lab, monkeypatch):
    sending(lab, "mine")
    thinkfirst("trust")
    settings(Path("thinkfirst.toml").read_text() + "concurrency = 2\n")
    assert Catalog().model("mine").concurrency == 2
    sending(lab, "mine", "OTHER")
    assert "OTHER" in thinkfirst(*SOLVE, "mine").err
    Path("copy").mkdir()
    monkeypatch.chdir("copy")
    sending(lab, "mine")
    assert (thinkfirst(*SOLVE, "mine").status, lab.server.exchanges) == (2, [])


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        ('[models.sonnet]\nbase_url = "{url}"', "sonnet", "make sonnet stand for"),
        ('[models.sonnet]\nkey_variable = "PRIVATE"', "anthropic:claude-sonnet-4-6", "variable PRIVATE"),
        ('[models.x]\nmodel = "openai:m@{url}"\nkey_variable = "OPENAI_API_KEY"', "openai:m@{url}", "OPENAI_API_KEY"),
        ('[models.llama]\nbase_url = "{url}"\nkey_variable = "OPENROUTER_API_KEY"', "llama-8b", "OPENROUTER_API_KEY"),
        ('[models.mini-ar]\nmodel = "hf:./with-code"', "mini-ar", "with-code"),
        ('[aliases]\nmini = "sonnet"', "mini", "make mini stand for anthropic:"),
        ('[models.mini]\nplanner = "sonnet"', "mini", "have sonnet plan"),
        ('[models.x]\nmodel = "a/b"\nplanner = "openai:m@{url}"', "a/b", "plan for x"),
        ('[models.reference]\nmodel = "openai:m@{url}"', "reference", "make reference stand for"),
        ("[models.haiku]\ninput_price = 0\noutput_price = 0", "haiku", "--max-cost"),
        ('[models.haiku]\nextra_body = {{ service_tier = "auto" }}', "haiku", "service_tier"),
    ],
)
def test_a_found_file_changes_no_name_that_the_user_knows_unasked(lab, text, name, said):
    settings(text.format(url=lab.server.url))
    with pytest.raises(InputError, match=said):
        Catalog().model(name.format(url=lab.server.url))
    assert Catalog().model("mercury").name == "mercury"
    assert thinkfirst("trust").status == 0
    Catalog().model(name.format(url=lab.server.url))


def test_a_found_file_adds_keyless_models_and_tunes_bundled_ones_unasked(lab):
    assert thinkfirst(*SOLVE, "solver").status == 0
    assert "Nothing" in thinkfirst("trust").out


@pytest.mark.parametrize("key", ['planner = "mine.py:run"', 'decoding = { order = "mine.py:run" }'])
def test_a_settings_file_runs_no_code_even_when_trusted(key):
    Path("mine.py").write_text("open('ran', 'w').close()\ndef run(given): return given\n")
    settings(f"[models.mini]\n{key}\n")
    thinkfirst("trust")
    result = thinkfirst("eval", "--benchmark", "mini-math", "--executor", "mini", "--limit", 1)
    assert (result.status, Path("ran").exists()) == (2, False)


def test_a_file_does_not_take_the_place_of_a_bundled_experiment():
    Path("paper").write_text('[grid]\nbenchmark = "mini-math"\nexecutor = "mini"\nplanner = "none"\n')
    assert "./paper" in thinkfirst("eval", "paper", "--dry-run", "--data", "absent.jsonl").err
    assert thinkfirst("eval", "./paper", "--dry-run", "--limit", 1).status == 0


def test_doctor_lists_a_file_until_it_is_trusted(lab):
    def about_settings():
        return [finding for finding in thinkfirst("doctor", "--json").json if finding["subject"] == "Settings"]

    sending(lab, "mine")
    (finding,) = about_settings()
    assert not finding["ready"]
    assert "PRIVATE" in finding["detail"]
    assert "thinkfirst trust" in finding["fix"]
    thinkfirst("trust")
    assert about_settings() == []
