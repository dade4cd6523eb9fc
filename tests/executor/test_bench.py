"""What the benchmark reports. No test here depends on how fast anything is."""

import json
from dataclasses import replace

import pytest
import typer
from typer.testing import CliRunner

import store
from agents.commands.bench import bench
from executor import resolve_device
from executor.benchmark import FULL, NARROW_LLADA, Workload, plain_loop, random_model, run_benchmark
from tests.support.checkpoints import TINY, expected, tiny_model


@pytest.fixture(autouse=True)
def _no_peak_measurement(monkeypatch):
    monkeypatch.setattr("executor.benchmark._MATMUL_SIZES", (64,))


def run(*arguments):
    app = typer.Typer()
    app.command()(bench)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_plain_loop_is_the_published_sampler(family):
    case, workload = expected(family)["samples"][1], Workload(1, 1, 1, gen_length=32, steps=16, block_length=8)
    tokens, _, _ = plain_loop(tiny_model(family), [[1] * 60, case["prompt_ids"]], workload.decoding(), 2)
    assert tokens[1] == case["output_ids"]


def test_every_path_is_timed_on_the_same_prompts_and_does_less_work_than_the_last():
    model = random_model(resolve_device("cpu"), replace(NARROW_LLADA, layers=2, vocab_rows=500))
    lengths = [len(prompt) for prompt in FULL.prompt_ids(model.vocabulary)]
    assert (len(lengths), lengths[0], lengths[1], lengths[-1]) == (16, 150, 167, 400)
    timings = run_benchmark(model, Workload(2, 5, 20, gen_length=8, steps=4, block_length=4)).timings
    assert [timing.path for timing in timings] == ["plain loop", "exact", "prefix cache", "dual cache"]
    assert timings[0].flops > timings[1].flops > timings[2].flops > timings[3].flops
    assert timings[1].token_agreement == 1
    assert timings[1].speedup == timings[0].seconds / timings[1].seconds


def test_the_command_prints_a_table_or_one_json_document():
    arguments = ("--executor", TINY / "llada", "--device", "cpu", "--prompts", 2, "--steps", 4)
    assert "dual cache" in run(*arguments).stdout
    document = json.loads(run(*arguments, "--threshold", 0.5, "--json").stdout)
    assert document["workload"]["steps"] == 4
    assert document["timings"][-1]["path"] == "dual cache, threshold"
    assert all(timing["peak_bytes"] > 0 and timing["problems_per_second"] > 0 for timing in document["timings"])
    with pytest.raises(store.InputError, match="is not one"):
        run("--executor", "sonnet")
