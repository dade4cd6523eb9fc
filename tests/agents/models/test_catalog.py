"""Names, presets and the user's settings. Nothing here calls a model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from agents.models.catalog import Catalog, Machine
from executor import Decoding
from store import InputError
from tests.support.tiny_causal import LLADA

ROOT = Path(__file__).resolve().parents[3]


def configured(text):
    Path("thinkfirst.toml").write_text(text)
    return Catalog()


@pytest.mark.parametrize(
    ("name", "hosted", "diffusion"),
    [
        ("sonnet", True, False),
        ("llama", True, False),
        ("anthropic:claude-next", True, False),
        ("openai:llama3.1:8b@http://localhost:11434/v1", True, False),
        ("llada-1.5", False, True),
        ("owner/checkpoint@main", False, True),
        (str(LLADA), False, True),
        ("hf:gpt2", False, False),
        ("mini", False, True),
        ("mini-ar", False, False),
    ],
)
def test_each_form_names_its_kind_of_model(name, hosted, diffusion):
    model = Catalog().model(name)
    assert (model.hosted, model.diffusion) == (hosted, diffusion)


def test_looking_up_every_preset_imports_nothing_heavy():
    script = (
        "import sys; from agents.models.catalog import Catalog; catalog = Catalog()\n"
        "[(catalog.model(name).concurrency, catalog.defaults(name)) for name in catalog.preset_names()]\n"
        "catalog.model('sonnet').identity(); import asyncio; asyncio.run(catalog.aclose())\n"
        "print({'torch', 'transformers', 'anthropic', 'openai', 'httpx2', 'huggingface_hub', 'ray'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout == "set()\n"


def test_the_names_of_one_model_share_one_object():
    catalog = Catalog()
    Path("linked").symlink_to(LLADA)
    for one, other in [
        ("llama", "llama-8b"),
        ("sonnet", "anthropic:claude-sonnet-4-6"),
        ("llada", "GSAI-ML/LLaDA-8B-Instruct"),
        ("linked", str(LLADA)),
    ]:
        assert catalog.model(one) is catalog.model(other)
        assert catalog.defaults(one) == catalog.defaults(other)
    assert catalog.model("llama").name == catalog.canonical("llama") == "llama-8b"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("sonet", "Did you mean 'sonnet'"),
        ("roberta-base", "Unknown model"),
        ("antropic:claude", "Did you mean 'anthropic'"),
        ("openai:", "id is missing"),
        ("openai:m@localhost:8000", "not a server's address"),
        ("openai:m@http://localhost:port/v1", "not a server's address"),
        ("./missing", "not a folder"),
        ("hf:./missing", "not a folder"),
        ("self", "only be a planner"),
        ("file:plans.jsonl", "only be a planner"),
        (" ", "empty"),
        ("x" * 5000, "Unknown model"),
        ("./" + "x" * 5000, "not a folder"),
        ("./a\0b", "control character"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_name_is_refused_with_the_way_out(name, said):
    with pytest.raises(InputError, match=said):
        Catalog().model(name)


@pytest.mark.parametrize("url", ["http://me:hunter2@localhost/v1", "http://localhost/v1?key=hunter2"])
def test_an_address_that_could_hold_a_key_is_refused_without_repeating_it(url):
    with pytest.raises(InputError, match="key_variable") as refusal:
        Catalog().model(f"openai:m@{url}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "variable", "free"),
    [
        ("openai:m", "OPENAI_API_KEY", False),
        ("openai:m@https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", False),
        ("openai:m@http://openrouter.ai/api/v1", None, False),
        ("openai:m@https://api.openai.com.example/v1", None, False),
        ("anthropic:m@https://gateway.example", None, False),
        ("openai:m@http://10.0.0.7:8000/v1", None, True),
        ("openai:m@http://[::1]:8000/v1", None, True),
    ],
)
def test_an_address_decides_which_key_may_go_there_and_whether_it_is_free(name, variable, free):
    model = Catalog().model(name)
    assert (model.endpoint.key_variable, model.price(1, 1)) == (variable, 0 if free else None)


def test_settings_change_a_preset_and_add_one(monkeypatch, tmp_path):
    (tmp_path / "settings" / "tuned").mkdir(parents=True)
    (tmp_path / "settings" / "mine.toml").write_text(
        "[aliases]\nbig = 'llada'\n[models.llama]\nconcurrency = 2\n[models.mini]\ndecoding = { temperature = 0.5 }\n"
        "[models.tuned]\nmodel = './tuned'\nbudget = 50"
    )
    bundled = Catalog().defaults("mini").decoding
    monkeypatch.setenv("THINKFIRST_CONFIG", "settings/mine.toml")
    catalog = Catalog()
    assert (catalog.model("llama-8b").concurrency, catalog.canonical("big")) == (2, "llada")
    assert catalog.defaults("mini").decoding == {**bundled, "temperature": 0.5}
    assert catalog.model("tuned") is catalog.model("settings/tuned")
    assert catalog.key_variables()["OPENROUTER_API_KEY"] == ["llama-8b", "llama-3b"]


def test_a_preset_pointed_at_another_model_does_not_keep_the_old_ones_price():
    assert configured("[models.sonnet]\nmodel = 'anthropic:claude-next'").model("sonnet").price(1, 1) is None
    newer = configured("[models.sonnet]\nmodel = 'anthropic:claude-sonnet-5'").model("sonnet")
    assert (newer.price(10**6, 0), newer.identity()["thinking"]) == (2, "disabled")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[model.sonnet]", "Did you mean 'models'"),
        ("[models.sonnet]\nconcurency = 2", "Did you mean 'concurrency'"),
        ("[models.sonnet]\nconcurrency = true", "whole number"),
        ("[models.sonnet]\ninput_price = nan", "a number"),
        ("[models.sonnet]\nkey_variable = 'sk-hunter2'", "not the key itself"),
        ("[models.sonnet]\nextra_body = { max_tokens = 9999 }", "comes from each request"),
        ("[models.llada]\ndecoding = { step = 4 }", "Did you mean 'steps'"),
        ("[models.llada]\ndecoding = { steps = 'many' }", "whole number"),
        ("[models.llada]\nconcurrency = 4", "applies only to"),
        ("[models.sonnet]\ndecoding = { steps = 4 }", "applies only to"),
        ("[models.llada-1.5]\nbudget = 4", "Quote the name"),
        ("[models.sonet]\nconcurrency = 2", "needs a `model`"),
        ("[models.mine]\nmodel = 'openai:m'\ninput_price = 1", "both"),
        ("[models.mine]\nmodel = 'gpt'", "Write anthropic:MODEL"),
        ("[models.self]\nmodel = 'hf:gpt2'", "cannot name a model"),
        ("[aliases]\nbig = 'lada'", "Did you mean 'llada'"),
        ("models = 3", "must be a table"),
        ("[models", "as TOML"),
    ],
)
def test_bad_settings_are_refused_whole(text, said):
    with pytest.raises(InputError, match=said) as refusal:
        configured(text)
    assert "hunter2" not in str(refusal.value)


def test_every_bundled_preset_has_usable_defaults():
    catalog = Catalog()
    for name in catalog.preset_names():
        defaults = catalog.defaults(name)
        Decoding(**defaults.decoding)
        assert defaults.planner is None or not catalog.model(defaults.planner).diffusion
    assert (catalog.defaults("mini").planner, catalog.defaults("mini").template) == ("mini-ar", "mini")


def test_a_preset_stands_for_every_model_of_the_paper(shared):
    results = json.loads((shared / "reference" / "paper-results.json").read_text())["results"]
    catalog = Catalog()
    defaults = [catalog.defaults(name) for name in catalog.preset_names()]
    assert {row["planner"] for row in results} <= {None, *(entry.paper_model for entry in defaults)}
    assert {row["executor"] for row in results} <= {entry.paper_executor for entry in defaults}


@pytest.mark.parametrize("flags", [{"batch_size": 0}, {"workers": 0}, {"deterministic": True, "batch_size": 4}])
def test_machine_flags_that_cannot_be_met_are_refused(flags):
    with pytest.raises(InputError):
        Machine(**flags)
