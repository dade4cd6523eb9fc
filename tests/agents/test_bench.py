"""The bench command. No test here depends on how fast anything is."""

from pathlib import Path

from tests.support.commands import TINY, thinkfirst
from tests.support.lab import write_problems
from tests.support.masked_lms import build


def test_the_command_prints_a_table_or_one_json_document(monkeypatch):
    monkeypatch.setattr("executor.checks.benchmark._MATMUL_SIZES", (64,))
    arguments = ("bench", "--executor", TINY / "llada", "--device", "cpu", "--prompts", 2, "--steps", 4)
    table = thinkfirst(*arguments, "--quantize", "int8").out
    assert "dual cache" in table
    assert "float32 with int8 weights" in " ".join(table.split())
    document = thinkfirst(*arguments, "--threshold", 0.5, "--json").json
    narrowed = thinkfirst(*arguments, "--focus", 8, "--commit", "frechet", "--json").json["timings"]
    assert [timing["path"] for timing in narrowed[-2:]] == ["dual cache, focus 8", "dual cache, focus 8, frechet"]
    assert narrowed[-2]["flops"] < narrowed[-3]["flops"]
    assert document["workload"]["steps"] == 4
    assert document["timings"][-1]["path"] == "dual cache, threshold"
    assert all(timing["peak_bytes"] > 0 and timing["problems_per_second"] > 0 for timing in document["timings"])
    assert "is not one" in thinkfirst("bench", "--executor", "sonnet").err


def test_a_cache_is_refused_before_any_work_and_left_out_of_bench_accuracy(tmp_path):
    build("Bert", tmp_path / "bert")
    write_problems(2)
    (tmp_path / "thinkfirst.toml").write_text(
        '[models.tiny]\nmodel = "./bert"\ntemplate = "mini"\ndecoding = { gen_length = 8, steps = 8, block_length = 8 }'
    )
    flags = ("--executor", "tiny", "--data", "sums.jsonl", "--planner", "none")
    refused = thinkfirst("eval", *flags, "--cache", "dual")
    assert (refused.status, "stock masked LM" in refused.err) == (2, True), refused.err
    rows = thinkfirst("bench", "--accuracy", *flags, "--json").json
    assert [row["path"] for row in rows] == ["exact", "threshold 0.9", "frechet"]
    assert "stock masked LM" in thinkfirst("bench", "--accuracy", *flags, "--window", 4).err


def accuracy_of(family, settings, *flags):
    write_problems(1)
    decoding = f"{{ gen_length = 8, block_length = 8, {settings} }}"
    Path("thinkfirst.toml").write_text(f"[models.tiny]\nmodel = '{TINY / family}'\ndecoding = {decoding}")
    return thinkfirst("bench", "--accuracy", "--executor", "tiny", "--data", "sums.jsonl", "--json", *flags)


def test_bench_accuracy_leaves_out_the_rules_that_an_order_cannot_take_unless_they_are_asked_for():
    dream = ("dream", 'steps = 2, order = "entropy"')
    paths = [row["path"] for row in accuracy_of(*dream).json]
    assert paths[:4] == ["exact", "prefix cache", "dual cache", "dual cache, window 8"]
    assert "is a probability" in accuracy_of(*dream, "--threshold", 0.9).err
    assert "needs probabilities" in accuracy_of(*dream, "--commit", "frechet").err


def test_bench_accuracy_tries_a_presets_own_threshold_and_ignores_no_option():
    editing = ("llada2", 'sampler = "llada2.1", threshold = 0.7')
    assert [row["path"] for row in accuracy_of(*editing).json] == ["exact", "threshold 0.7"]
    assert "cannot honour commit" in accuracy_of(*editing, "--commit", "frechet").err


def test_fast_on_a_block_family_is_refused_by_the_name_that_the_user_typed():
    timed = thinkfirst("bench", "--fast", "--executor", TINY / "llada2")
    for refused in (timed, accuracy_of("llada2", 'sampler = "llada2.1"', "--fast")):
        assert (refused.status, "--fast" in refused.err, "focus" in refused.err) == (2, True, False), refused.err


def test_bench_accuracy_refuses_to_round_the_planner_with_the_executor():
    refused = accuracy_of("llada", "steps = 2", "--planner", "tiny", "--quantize", "int8")
    assert (refused.status, "change its plans" in refused.err) == (2, True), refused.err
