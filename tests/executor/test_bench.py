"""What the benchmark reports. No test here depends on how fast anything is."""

from dataclasses import replace

import pytest

from executor import Placement, resolve_device
from executor.checks.benchmark import FULL, NARROW_LLADA, Workload, plain_loop, random_model, run_benchmark
from executor.loading.weights import held_bytes
from tests.support.checkpoints import expected, tiny_model
from tools import gpu_bench


@pytest.fixture(autouse=True)
def _no_peak_measurement(monkeypatch):
    monkeypatch.setattr("executor.checks.benchmark._MATMUL_SIZES", (64,))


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


def test_the_true_size_benchmark_times_whichever_weights_fit(monkeypatch, capsys):
    small = replace(NARROW_LLADA, layers=1, vocab_rows=500)
    monkeypatch.setattr(gpu_bench, "LLADA_8B", small)
    monkeypatch.setattr(gpu_bench, "FULL", Workload(2, 5, 20, gen_length=8, steps=2, block_length=4))
    monkeypatch.setattr(Placement, "free_bytes", held_bytes(small, "bfloat16", None) - 1)
    assert gpu_bench.main(["--device", "cpu"]) == 0
    left_out, timed = capsys.readouterr().out.split("int8 weights, batched attention")
    assert ("Left out" in left_out, "dual cache" in timed) == (True, True)
    monkeypatch.setattr(Placement, "free_bytes", 0)
    assert gpu_bench.main(["--device", "cpu"]) == 1
