"""The block-diffusion families, from the command line."""

import json
import shutil
from pathlib import Path

import pytest

from agents.experiments.decodings import planning_decoding, solving_decoding
from agents.models.catalog import Catalog
from store.condition import Condition
from tests.support.checkpoints import edit_json
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import sql, texts, write_problems

SHORT = ("--data", "sums.jsonl", "--template", "mini", "--gen-length", 16)


def run(*arguments):
    result = thinkfirst(*arguments)
    assert result.status == 0, result.err
    return result


@pytest.mark.parametrize("name", ["llada2", "llada2.2", "sdar", "nemotron"])
def test_a_folder_plans_for_itself_and_repeats_from_its_export(name):
    write_problems(2)
    run("eval", *SHORT, "--executor", TINY / name, "--planner", "self,none", "--budget", 6, "--threshold", 0.5)
    assert sql("select count(*), count(confidence) from trace") == [(4, 4)]
    assert "Step" in run("show", 1, "--replay").out
    run("export", "-o", "runs.jsonl")
    assert "Not used" not in run("eval", "runs.jsonl", "--db", "again.db").err
    assert texts(2, "again.db") == texts(2)
    assert sql("select key from run", "again.db") == sql("select key from run")


def test_a_sweep_of_block_lengths_varies_nothing_else_and_spelled_out_defaults_buy_nothing():
    write_problems(1)
    flags = (*SHORT, "--executor", TINY / "sdar", "--planner", "none")
    run("eval", *flags, "--block-length", "4,8")
    assert [name.rpartition("none/")[2] for (name,) in sql("select name from run")] == [
        "gen-length-16/template-mini",
        "gen-length-16/block-length-8/template-mini",
    ]
    assert "confounded" not in str(run("stats", "--compare", 2, 1))
    for same in (("--sampler", "sdar"), ("--steps-per-block", 4), ("--steps", 16), ("--cache", "none")):
        run("eval", *flags, *same)
    assert sql("select count(*) from generation") == sql("select count(*) from run") == [(2,)]


def test_top_k_is_a_difference_where_it_changes_a_greedy_text():
    write_problems(2)
    run("eval", *SHORT, "--executor", TINY / "sdar", "--planner", "none", "--top-k", "none,2", "--threshold", 0.6)
    assert texts(1) != texts(2)
    cut, whole = (Condition(json.loads(record)) for (record,) in sql("select condition from run order by id desc"))
    assert [str(each) for each in cut.differences(whole)] == ["top_k (2 against none)"]
    assert "no difference" not in " ".join(str(run("stats", "--compare", 2, 1)).split())


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("sdar", ("--cache", "dual"), "exact, and always on"),
        ("nemotron", ("--steps", 8), "cannot honour steps=8"),
        ("llada2.2", ("--block-length", 4), "multiple of 8"),
        ("llada", ("--block-length", 8, "--steps-per-block", 4), "is bidirectional"),
    ],
)
def test_a_flag_that_the_model_cannot_honour_is_refused_before_anything_is_run(name, flags, message):
    write_problems(1)
    result = thinkfirst("eval", *SHORT, "--executor", TINY / name, "--planner", "none", *flags)
    assert result.status == 2
    assert message in " ".join(result.err.split())
    assert not Path("thinkfirst.db").exists() or not sql("select id from run")


def test_the_defaults_of_a_chosen_sampler_stay_out_of_a_runs_name():
    write_problems(1)
    flags = ("--executor", TINY / "llada2", "--planner", "none", "--sampler", "llada2.1", "--max-post-steps", 2)
    (listed,) = run("eval", *SHORT, *flags, "--dry-run", "--json").json["runs"]
    assert listed["name"] == "sums/llada2/none/gen-length-16/sampler-llada2.1/max-post-steps-2/template-mini"


def test_a_hub_checkpoint_of_a_block_family_takes_a_length_that_is_no_multiple_of_32(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for family in ("sdar", "llada"):
        shutil.copytree(TINY / family, tmp_path / f"models--lab--{family}" / "snapshots" / ("a" * 40))
    write_problems(1)
    flags = ("eval", *SHORT, "--planner", "self", "--dry-run", "--executor")
    run(*flags, f"lab/sdar@{'a' * 40}")
    assert "not a multiple" in thinkfirst(*flags, f"lab/llada@{'a' * 40}").err


def test_a_presets_settings_give_way_to_the_users():
    def resolved(preset, **given):
        return solving_decoding(Catalog().defaults(preset).decoding, given).resolved()

    assert resolved("llada2").items() >= {"sampler": "llada2.1", "threshold": 0.7, "editing_threshold": 0.5}.items()
    assert "editing_threshold" not in resolved("llada2", sampler="llada2.0")
    assert resolved("sdar", block_length=16)["steps_per_block"] == 16
    assert resolved("sdar", steps="0.5x")["steps_per_block"] == 2
    halved = solving_decoding({"sampler": "sdar", "block_length": 4, "steps_per_block": 2}, {"block_length": 8})
    assert halved.block_steps == 4
    planning = planning_decoding(solving_decoding({"sampler": "sdar", "block_length": 4}, {"steps": 128}), 10, 0.3)
    assert (planning.gen_length, planning.block_steps) == (12, 2)


def test_the_excess_of_attention_counts_only_the_tokens_that_a_step_saw():
    from agents.checks.attention import _as_map
    from executor import AttentionShares
    from stats import Method
    from stats.analyses.attention import attention_profile

    def uniform(step, completion):
        tokens = {"problem": 10, "plan": 10, "completion": completion}
        total = 20 + completion
        return AttentionShares(step, 0, {name: count / total for name, count in tokens.items()}, tokens, total)

    profile = attention_profile([_as_map([uniform(0, 0), uniform(1, 4), uniform(9, 40)])], Method())
    assert [step.excess["plan"].value for step in profile.steps] == pytest.approx([1, 1, 1])


def test_one_comparison_is_given_for_each_executor():
    write_problems(2)
    run("eval", *SHORT, "--executor", f"{TINY / 'sdar'},{TINY / 'nemotron'}", "--planner", "self,none", "--budget", 6)
    out = run("stats", "--compare", "self", "none").out
    assert "sums on sdar" in out and "sums on nemotron" in out


def test_a_known_diffusion_checkpoint_is_not_run_as_an_autoregressive_one():
    folder = Path(shutil.copytree(TINY / "sdar", "moe"))
    edit_json(folder / "config.json", model_type="sdar_moe")
    result = thinkfirst("solve", "1 + 1?", "--executor", "hf:./moe", "--planner", "none", "--trust-remote-code")
    assert result.status == 2 and "SDAR-30B-A3B" in result.err
