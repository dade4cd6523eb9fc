import json
import random
import subprocess
import sys
from itertools import combinations

import pytest

from executor import Decoding, InputError, is_out_of_memory, resolve_device
from tests.support.checkpoints import TINY, random_prompts, tiny_model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gen_length": 0}, "gen_length=0"),
        ({"block_length": 2.0}, "block_length=2.0"),
        ({"steps": 100}, "multiple of 8"),
        ({"steps": True}, "steps=True"),
        ({"temperature": -1}, "temperature=-1"),
        ({"cfg_scale": float("nan")}, "cfg_scale=nan"),
        ({"top_k": 0}, "top_k=0"),
        ({"top_p": 0}, "top_p=0"),
        ({"threshold": 90}, "threshold=90"),
        ({"cache": "kv"}, "none, prefix, dual"),
        ({"order": "best"}, "low-confidence, random"),
        ({"order": "origin"}, "schedule='dream'"),
        ({"order": "entropy", "threshold": 0.9}, "is a probability"),
        ({"ban_eos": "no"}, "true or false"),
    ],
)
def test_bad_settings_are_refused_with_the_value(options, message):
    with pytest.raises(InputError, match=message):
        Decoding(**options)


def test_settings_that_mean_the_same_share_a_key_and_others_do_not():
    def key(**options):
        return json.dumps(Decoding(**options).resolved())

    assert key() == key(temperature=0, top_k=5, top_p=0.5, order="low_confidence")
    assert key(threshold=0.9) == key(threshold=0.9, steps=3, schedule="dream")
    assert key(order="entropy") != key(order="entropy", top_k=5)
    assert key(temperature=1) != key(temperature=1, top_p=0.5)


@pytest.mark.parametrize("family", ["llada", "sdar", "llada2"])
def test_decodings_that_are_equal_or_share_a_key_decode_alike(family):
    """The worker batches by equality, and the store finds a text by its key."""
    choices = {
        "steps": [None, 128, 8, 4],
        "steps_per_block": [None, 2, 4],
        "top_k": [None, 2],
        "top_p": [None, 0.5],
        "threshold": [None, 0.3],
        "schedule": ["llada", "dream"],
        "temperature": [0, 0.0, 0.7],
    }
    model, rng, decoded = tiny_model(family), random.Random(0), []
    for _ in range(60):
        options = {name: rng.choice(choices[name]) for name in rng.sample(sorted(choices), 2)}
        try:
            given = Decoding(8, block_length=4, **options)
            settled = model.settle(given)
        except InputError:
            continue
        decoded.append((given, settled.resolved(), model.generate(random_prompts(6), given)[0].token_ids))
    alike = [(a, b) for a, b in combinations(decoded, 2) if a[0] == b[0] or a[1] == b[1]]
    assert len(alike) > 10
    for (_, key, tokens), (_, other_key, other_tokens) in alike:
        assert key == other_key
        assert tokens == other_tokens


def test_steps_that_are_not_stated_differ_from_any_number():
    stated, unstated = (Decoding(256, steps, 4, sampler="sdar") for steps in (128, None))
    assert stated != unstated
    assert (stated.block_steps, unstated.block_steps) == (2, 4)
    assert Decoding().resolved() == Decoding(steps=128).resolved()


def test_inspecting_a_checkpoint_imports_no_heavy_library():
    code = (
        f"import sys, executor; executor.inspect({str(TINY / 'llada')!r}).check(5, executor.Decoding());"
        "executor.resolve_device('cpu'); print(sorted({'torch', 'transformers', 'numpy'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=TINY.parents[2], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_devices_and_dtypes_resolve_or_are_refused():
    cpu = resolve_device("cpu")
    assert (cpu.kind, cpu.dtype, resolve_device("cpu", "bf16").dtype) == ("cpu", "float32", "bfloat16")
    assert cpu.card
    assert cpu.free_bytes > 0
    for device, dtype, message in (
        ("gpu", "auto", "unknown"),
        ("cuda:99", "auto", "not available"),
        ("cpu", "int8", "int8"),
    ):
        with pytest.raises(InputError, match=message):
            resolve_device(device, dtype)


def test_running_out_of_memory_is_told_from_other_failures():
    import torch

    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(raised.value)
    assert is_out_of_memory(torch.OutOfMemoryError("CUDA"))
    assert not is_out_of_memory(RuntimeError("shapes do not match"))
