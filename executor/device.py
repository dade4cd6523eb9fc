"""Where a model runs, and in what precision."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

import psutil

from executor.errors import InputError

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
_SHORT_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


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
        return torch.cuda.mem_get_info(self.device)[0] + pooled


def resolve_device(device: str = "auto", dtype: str = "auto") -> Placement:
    """Settle "auto": CUDA, then MPS, then the CPU; bfloat16 on an accelerator and float32 on the CPU."""
    device, dtype = str(device), str(dtype).removeprefix("torch.")
    dtype = _SHORT_DTYPES.get(dtype, dtype)
    if dtype != "auto" and dtype not in DTYPE_BYTES:
        raise InputError(f"dtype {dtype!r} is unknown: choose from auto, {', '.join(DTYPE_BYTES)}.")
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", device):
        raise InputError(f"device {device!r} is unknown: choose from auto, cpu, mps, cuda, cuda:N.")
    device, card = ("cpu", _processor()) if device == "cpu" else _find(device)
    if dtype == "auto":
        dtype = "float32" if device == "cpu" else "bfloat16"
    return Placement(device, device.partition(":")[0], dtype, card)


def _find(device: str) -> tuple[str, str]:
    import torch

    gpus, mps = torch.cuda.device_count() if torch.cuda.is_available() else 0, torch.backends.mps.is_available()
    if device == "auto":
        device = "cuda" if gpus else "mps" if mps else "cpu"
    if device.startswith("cuda"):
        index = int(device.partition(":")[2] or 0)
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
    free = int(psutil.virtual_memory().available)
    limit = _read("/sys/fs/cgroup/memory.max").strip()  # a container sees the host's memory, but cannot use it all
    used = re.search(r"^anon (\d+)$", _read("/sys/fs/cgroup/memory.stat"), re.MULTILINE)
    return max(0, min(free, int(limit) - int(used[1]))) if limit.isdigit() and used else free


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
