"""A card that PyTorch cannot use is named as the cause, with the build that fits. The cards are simulated."""

import warnings
from types import SimpleNamespace

import pytest
import torch

from executor import InputError, device, load, resolve_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
TOO_OLD = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def simulate(name, driver, capability, *, cuda="13.0", built=CUDA_13, complaint=None):
        def is_available():
            if complaint:
                warnings.warn(complaint, stacklevel=1)
            return bool(cuda and not complaint)

        if driver:
            tool = tmp_path / "nvidia-smi"
            tool.write_text(f"#!/bin/sh\necho '{name}, {driver}.54.03, {capability[0]}.{capability[1]}'\n")
            tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(bool(cuda)))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        device._notify_once.cache_clear()

    return simulate


@pytest.mark.parametrize(
    ("card", "state", "cause", "fix"),
    [
        (("A100", 550, (8, 0)), {"complaint": TOO_OLD}, "Driver 550 of A100 is too old", "cu126"),
        (("A100", None, (8, 0)), {"complaint": TOO_OLD}, "is too old", "cu126"),
        (("RTX 5090", 570, (12, 0)), {"complaint": TOO_OLD}, "needs 580", "cu128"),
        (("A100", 510, (8, 0)), {"complaint": TOO_OLD}, "Driver 510", "Update the NVIDIA driver"),
        (("V100", 580, (7, 0)), {}, "no kernels for V100", "cu126"),
        (("RTX 5090", 580, (12, 0)), {"cuda": "12.6", "built": ["sm_80", "sm_90"]}, "no kernels", "cu130"),
        (("A100", 580, (8, 0)), {"cuda": None}, "built without CUDA", "cu130"),
        (("A100", 580, (8, 0)), {"complaint": "Error 802: system not yet initialized"}, "Error 802", "nvidia-smi"),
    ],
)
def test_an_unusable_card_is_named_with_the_fix_before_any_download(machine, caplog, card, state, cause, fix):
    machine(*card, **state)
    with pytest.raises(InputError, match=f"{cause}.*{fix}") as raised:
        load("./never-looked-up", "cuda")
    assert [resolve_device().kind, resolve_device().kind] == ["cpu", "cpu"]
    assert caplog.messages == [f"Running on the CPU, which is far slower. {raised.value}"]


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_a_card_that_the_build_can_run_draws_no_notice(machine, caplog, capability):
    machine("card", 580, capability)
    assert (resolve_device(dtype="float16").device, caplog.messages) == ("cuda:0", [])


def test_a_card_that_the_user_hid_draws_no_notice(machine, monkeypatch):
    machine("A100", 580, (8, 0), cuda=None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.card_trouble() is None


def test_compiling_without_bfloat16_is_refused_with_the_dtype_that_works(machine):
    machine("Tesla T4", 580, (7, 5))
    with pytest.raises(InputError, match=r"bfloat16.*Tesla T4.*--dtype float16"):
        resolve_device().check_compile()
    resolve_device(dtype="float16").check_compile()


@pytest.mark.parametrize(("capability", "notices"), [((7, 0), 1), ((7, 5), 1), ((8, 0), 0)])
def test_emulated_bfloat16_is_announced_once_with_the_flag(machine, caplog, capability, notices):
    machine("card", 580, capability, built=["sm_70", "sm_80"])
    assert resolve_device().dtype == resolve_device(dtype="bfloat16").dtype == "bfloat16"
    assert caplog.text.count("--dtype float16") == notices


@pytest.mark.parametrize(("integrated", "free"), [(0, 12), (1, 102)])
def test_an_integrated_device_has_the_hosts_available_memory(machine, monkeypatch, integrated, free):
    machine("GB10", 580, (12, 1))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(is_integrated=integrated))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (10, 128))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 5)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 3)
    monkeypatch.setattr(device, "_free_host_bytes", lambda: 100)
    assert resolve_device().free_bytes == free
