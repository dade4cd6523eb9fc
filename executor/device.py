"""Where a model runs, and in what precision."""

import logging
import os
import platform
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from executor.cards import card_trouble
from executor.errors import InputError

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
QUANTIZATIONS = ("int8",)
_SHORT_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")  # NVIDIA, AMD, WSL and Jetson
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Placement:
    """A device that exists on this machine, and a precision."""

    device: str  # "cpu", "mps" or "cuda:N"
    kind: str  # "cpu", "mps" or "cuda"
    dtype: str  # a key of DTYPE_BYTES
    card: str  # the GPU's or the processor's name

    @property
    def free_bytes(self) -> int:
        """Memory that new tensors can take right now."""
        if self.kind == "cpu":
            return _free_host_bytes()
        import torch

        if self.kind == "mps":
            return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
        pooled = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        if torch.cuda.get_device_properties(self.device).is_integrated:
            return _free_host_bytes() + pooled  # it shares the host's memory, and CUDA counts the page cache as used
        return torch.cuda.mem_get_info(self.device)[0] + pooled

    @property
    def emulates_dtype(self) -> bool:
        """Whether this is bfloat16 on a card from before Ampere, such as a T4 or a V100."""
        if self.kind != "cuda" or self.dtype != "bfloat16":
            return False
        import torch

        return torch.cuda.get_device_capability(self.device)[0] < 8

    def no_room(self, name: str, needed: int, free: int, quantize: str | None, in_int8: int | None) -> str:
        """The message for weights that do not fit. `in_int8` is their size once quantised, if that is still open."""
        ways = ["use dtype bfloat16, which needs half"] * (self.dtype == "float32" and not quantize)
        if in_int8:
            ways.append(f"use --quantize int8, which needs {in_int8 / 1e9:.1f} GB")
        return (
            f"{name} needs {needed / 1e9:.1f} GB in {quantize or self.dtype}, and {self.device} has {free / 1e9:.1f} "
            f"GB free: {', '.join([*ways, 'free some memory'])}, or choose another device or a smaller model."
        )

    def check_compile(self) -> None:
        """Raise `InputError` if PyTorch's compiler would refuse this card or this dtype on it."""
        if self.kind != "cuda":
            return
        import torch

        if torch.cuda.get_device_capability(self.device)[0] < 7:
            raise InputError(f"compile is not available on {self.card}, which is older than Volta: leave it off.")
        if self.emulates_dtype:
            raise InputError(
                f"compile is not available in bfloat16, which {self.card} only emulates: use --dtype float16, or "
                "leave compile off."
            )


def resolve_device(device: str = "auto", dtype: str = "auto") -> Placement:
    """Settle "auto": CUDA, then MPS, then the CPU; bfloat16 on an accelerator and float32 on the CPU."""
    device, dtype = str(device), str(dtype).removeprefix("torch.")
    dtype = _SHORT_DTYPES.get(dtype, dtype)
    if dtype != "auto" and dtype not in DTYPE_BYTES:
        raise InputError(f"dtype {dtype!r} is unknown: choose from auto, {', '.join(DTYPE_BYTES)}.")
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", device):
        raise InputError(f"device {device!r} is unknown: choose from auto, cpu, mps, cuda, cuda:N.")
    on_cpu = device == "cpu" or (device == "auto" and not _may_have_accelerator())
    device, card = ("cpu", _processor()) if on_cpu else _find(device)
    if dtype == "auto":
        dtype = "float32" if device == "cpu" else "bfloat16"
    placement = Placement(device, device.partition(":")[0], dtype, card)
    if placement.emulates_dtype:
        _notify_once(f"{card} only emulates bfloat16, which is slow. Use --dtype float16.")
    return placement


def check_quantize(quantize: str | None) -> None:
    """Raise `InputError` unless weights can be held in this form."""
    if quantize is not None and quantize not in QUANTIZATIONS:
        raise InputError(f"quantize={quantize!r} is unknown: choose {', '.join(QUANTIZATIONS)}, or leave it off.")


def resident_bytes() -> int:
    """The host memory that this process holds."""
    if found := re.search(r"^VmRSS:\s*(\d+) kB$", _read("/proc/self/status"), re.MULTILINE):
        return int(found[1]) * 1024
    import psutil  # only where there is no /proc

    return int(psutil.Process().memory_info().rss)


def _may_have_accelerator() -> bool:
    """False where that is certain without importing PyTorch, which takes seconds."""
    return "torch" in sys.modules or sys.platform != "linux" or any(map(os.path.exists, _GPU_FILES))


@cache
def _notify_once(message: str) -> None:
    _log.warning(message)


def _find(device: str) -> tuple[str, str]:
    import torch

    index = int(device.partition(":")[2] or 0)
    if device != "mps" and (trouble := card_trouble(index)):
        if device != "auto":
            raise InputError(str(trouble))
        _notify_once(f"Running on the CPU, which is far slower. {trouble}")
        return "cpu", _processor()
    gpus, mps = torch.cuda.device_count() if torch.cuda.is_available() else 0, torch.backends.mps.is_available()
    if device == "auto":
        device = "cuda" if gpus else "mps" if mps else "cpu"
    if device.startswith("cuda"):
        if index >= gpus:
            raise InputError(f"device {device!r} is not available: PyTorch sees {gpus} CUDA devices. Use device auto.")
        return f"cuda:{index}", torch.cuda.get_device_name(index)
    if device == "mps" and not mps:
        raise InputError("device 'mps' is not available: PyTorch sees no Apple GPU. Use device auto.")
    return device, _processor()


def _processor() -> str:
    found = re.search(r"^model name\s*:\s*(.+)$", _read("/proc/cpuinfo"), re.MULTILINE)
    return found[1].strip() if found else platform.processor() or platform.machine()


def _free_host_bytes() -> int:
    if found := re.search(r"^MemAvailable:\s*(\d+) kB$", _read("/proc/meminfo"), re.MULTILINE):
        free = int(found[1]) * 1024
    else:
        import psutil  # only where there is no /proc

        free = int(psutil.virtual_memory().available)
    limit = _read("/sys/fs/cgroup/memory.max").strip()  # a container sees the host's memory, but cannot use it all
    used = re.search(r"^anon (\d+)$", _read("/sys/fs/cgroup/memory.stat"), re.MULTILINE)
    return max(0, min(free, int(limit) - int(used[1]))) if limit.isdigit() and used else free


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
