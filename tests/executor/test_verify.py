"""The token-level checks pass on every family, and each catches the kind of fault that it is there for."""

import random

import pytest

from executor import Decoding, load
from executor.checks.verify import check_tokens
from executor.network import attention, experts
from tests.support.checkpoints import TINY, random_prompts

USUAL = Decoding(16, 8, 8)


def failed(family="llada", dtype="float32"):
    checks = check_tokens(load(TINY / family, "cpu", dtype), random_prompts(9, 20, 13), USUAL)
    assert len(checks) >= 3
    return [check.name for check in checks if not check.passed]


@pytest.mark.parametrize(
    ("family", "dtype"), [("llada", "float32"), ("dream", "float32"), ("qwen3-mdlm", "float32"), ("llada", "bfloat16")]
)
def test_a_sound_model_passes(family, dtype):
    assert failed(family, dtype) == []


@pytest.mark.parametrize(
    ("when", "caught"),
    [
        (lambda q, ragged: True, "Fast against plain"),
        (lambda q, ragged: len(ragged.key_counts) > 1, "Batched against alone"),
        (lambda q, ragged: ragged.key_starts[1:2] > ragged.key_counts[:1], "Cache prefix"),
    ],
    ids=["always", "in a batch", "in a cache"],
)
def test_a_faulty_kernel_is_caught(monkeypatch, when, caught):
    sound = attention.batched

    def batched(q, k, v, ragged, scale):
        return sound(q, k, v.roll(1, 0) if when(q, ragged) else v, ragged, scale)

    monkeypatch.setattr(attention, "batched", batched)
    assert failed()[0] == caught


def failed_in_bfloat16(family, seed=0):
    model, rng = load(TINY / family, "cpu", "bfloat16"), random.Random(seed)
    prompts = [[rng.randrange(5, 350) for _ in range(length)] for length in (30, 45)]
    checks = check_tokens(model, prompts, Decoding(32, block_length=16))
    return [check.name for check in checks if not check.passed]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", ["llada2", "llada2.2"])
def test_an_expert_that_rounding_flips_is_no_fault(family, seed):
    assert failed_in_bfloat16(family, seed) == []


def test_a_faulty_kernel_is_still_caught_among_experts_in_bfloat16(monkeypatch):
    sound = attention.batched
    monkeypatch.setattr(attention, "batched", lambda q, k, v, *rest: sound(q, k, v.roll(1, 0), *rest))
    assert failed_in_bfloat16("llada2") == ["Fast against plain", "Batched against alone"]


def test_experts_that_depend_on_the_batch_are_caught(monkeypatch):
    sound = experts.route
    monkeypatch.setattr(experts, "route", lambda x, *rest: sound(x.flip(0), *rest))
    assert "Batched against alone" in failed_in_bfloat16("llada2")
