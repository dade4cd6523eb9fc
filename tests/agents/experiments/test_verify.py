"""`doctor --verify` passes what works, and fails what does not."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from executor import locate
from executor.checks.verify import check_files
from tests.support.commands import ROOT, thinkfirst

AS_MINI = ("--template", "mini", "--gen-length", 32, "--steps", 16, "--block-length", 8)
LAYER = "model.transformer.blocks.0"


def altered_mini(change, sums=False):
    folder = Path(shutil.copytree(ROOT / "agents/models/bundled/mini", "altered")).resolve()
    if not sums:
        (folder / "SHA256SUMS").unlink()
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(tensors | change(tensors), folder / "model.safetensors")
    return thinkfirst("doctor", "--verify", folder, *AS_MINI, "--json")


def failed(ran):
    return [check["name"] for check in ran.json["checks"] if check["passed"] is False]


def test_a_working_model_passes_with_a_block_for_a_bug_report_and_stores_nothing():
    ran = thinkfirst("doctor", "--verify", "mini")
    verdict, _, *block = ran.out.splitlines()
    assert (ran.status, verdict) == (0, "PASS: mini works on this machine.")
    assert block[0] == block[-1] == "```" and block[-2] == verdict
    for part in ("torch", "Finite", "against plain", "against alone", "Cache prefix", "Cache dual", "12 of 12"):
        assert part in ran.out
    assert "Peak memory" in ran.out and "a second" in ran.out
    assert str(ROOT) not in ran.out and not Path("thinkfirst.db").exists()


@pytest.mark.parametrize("pair", [("q_proj", "k_proj"), ("ff_proj", "up_proj")])
def test_a_checkpoint_with_two_tensors_swapped_fails(pair):
    one, other = (f"{LAYER}.{role}.weight" for role in pair)
    ran = altered_mini(lambda tensors: {one: tensors[other], other: tensors[one]})
    assert ran.status == 1 and failed(ran)[0] == "Easy problems" and ran.json["verdict"].startswith("FAIL")


def test_a_swap_that_the_model_survives_is_shown_by_the_files_hash():
    one, other = (f"{LAYER}.{role}.weight" for role in ("attn_norm", "ff_norm"))
    ran = altered_mini(lambda tensors: {one: tensors[other], other: tensors[one]}, sums=True)
    assert (ran.status, failed(ran)) == (1, ["Weight files"])


@pytest.mark.parametrize("name", ["mini", "mini-ar"])
def test_the_bundled_weights_have_their_listed_hashes(name):
    assert check_files([locate(ROOT / "agents/models/bundled" / name)]).passed


def test_the_same_checkpoint_unswapped_passes():
    ran = altered_mini(lambda tensors: {})
    assert ran.status == 0 and ran.json["checks"][0]["detail"].startswith("not checked")


def test_logits_that_are_not_finite_fail_at_once():
    ran = altered_mini(lambda tensors: {f"{LAYER}.ff_out.weight": tensors[f"{LAYER}.ff_out.weight"] * float("nan")})
    assert (ran.status, failed(ran), len(ran.json["checks"])) == (1, ["Finite logits"], 2)


def test_a_hosted_model_gets_one_tiny_call_and_its_key_is_not_shown(lab):
    lab.server.respond = lambda body: "ready"
    ran = thinkfirst("doctor", "--verify", "sonnet")
    assert ran.status == 0 and "PASS" in ran.out and "sk-test-key" not in ran.out
    assert [body["max_tokens"] for body in lab.server.requests] == [32]


@pytest.mark.parametrize(
    "arguments",
    [
        ("--verify", "nothing"),
        ("--verify", "mini", "--planner", "self"),
        ("--verify", "mini", "--workers", 2),
        ("--compile",),
    ],
)
def test_bad_input_is_one_line_and_no_verdict(arguments):
    ran = thinkfirst("doctor", *arguments)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
