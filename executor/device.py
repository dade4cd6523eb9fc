"""Where a model runs, in what precision, and why PyTorch may be unable to use a card."""

import logging
import os
import platform
import re
import subprocess
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from executor.errors import InputError

_DRIVER_FOR_CUDA = {12: 525, 13: 580}  # the first driver that runs each major version
_BUILDS = "https://download.pytorch.org/whl"
_TURING, _BLACKWELL = (7, 5), (10, 0)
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
        ways = []
        if self.dtype == "float32" and not quantize:
            ways.append("use dtype bfloat16, which needs half")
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
    device, card = ("cpu", _processor()) if on_cpu else _find_device(device)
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


def _find_device(device: str) -> tuple[str, str]:
    import torch

    index = int(device.partition(":")[2] or 0)
    if device != "mps" and (trouble := card_trouble(index)):
        if device != "auto":
            raise InputError(str(trouble))
        _notify_once(f"Running on the CPU, which is far slower. {trouble}")
        return "cpu", _processor()
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    mps = torch.backends.mps.is_available()
    if device == "auto" and gpus:
        device = "cuda"
    elif device == "auto":
        device = "mps" if mps else "cpu"
    if device.startswith("cuda"):
        if index >= gpus:
            raise InputError(f"device {device!r} is not available: PyTorch sees {gpus} CUDA devices. Use device auto.")
        return f"cuda:{index}", torch.cuda.get_device_name(index)
    if device == "mps" and not mps:
        raise InputError("device 'mps' is not available: PyTorch sees no Apple GPU. Use device auto.")
    return device, _processor()


@dataclass(frozen=True, slots=True)
class Card:
    """What is known of a card. Either number is None where nothing reports it."""

    name: str = "the NVIDIA card"
    driver: int | None = None
    capability: tuple[int, int] | None = None

    def fitting_build(self) -> list[str] | None:
        """pip's arguments for a PyTorch that runs on this card and driver. None where the default build does.

        From the CUDA support matrix in PyTorch's RELEASE.md: CUDA 13 dropped the cards before Turing, 12.6 has none
        after Hopper and is built up to PyTorch 2.14, and 12.8 is built up to 2.11.
        """
        new_driver, capability = (self.driver or 0) >= _DRIVER_FOR_CUDA[13], self.capability or _TURING
        if new_driver and capability >= _TURING:
            return None
        limit, cuda = ("2.12", "cu128") if capability >= _BLACKWELL else ("2.15", "cu126")
        return [f"torch<{limit}", "--index-url", f"{_BUILDS}/{cuda}"]

    @property
    def fix(self) -> str:
        """What to do, in one sentence."""
        if self.driver is not None and self.driver < _DRIVER_FOR_CUDA[12]:
            return f"Update the NVIDIA driver to {_DRIVER_FOR_CUDA[13]} or later: no supported PyTorch runs on it."
        wanted, *index = self.fitting_build() or ["torch", "--index-url", f"{_BUILDS}/cu130"]
        return f'Install a build that fits: pip uninstall -y torch && pip install "{wanted}" {" ".join(index)}'


@dataclass(frozen=True, slots=True)
class CardTrouble:
    """Why a card cannot be used, and what to do about it."""

    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


def reported_card() -> Card | None:
    """The first card that the driver's own tool lists."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(.+), (\d+)[\d.]*, (\d+)\.(\d+)", listing)
    return Card(found[1], int(found[2]), (int(found[3]), int(found[4]))) if found else None


def card_trouble(index: int = 0) -> CardTrouble | None:
    """What keeps PyTorch from this card. None if it works, and if there is no such card."""
    import torch

    with warnings.catch_warnings(record=True) as caught:  # PyTorch's own, of many lines, name no command that fits
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return _without_kernels(index) if index < torch.cuda.device_count() else None
        counted = torch.cuda.device_count()  # asks the management library, which works with any driver
    warned = " ".join(str(warning.message) for warning in caught)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    card = reported_card()
    if card is None and not counted and "too old" not in warned:
        return None
    card = card or Card()
    build, cuda = f"PyTorch {torch.__version__}", torch.version.cuda
    if cuda is None and not counted and "too old" not in warned:
        return CardTrouble(f"{build} is built without CUDA, so it cannot use {card.name}", card.fix)
    needed = _DRIVER_FOR_CUDA.get(int((cuda or "13").partition(".")[0]), max(_DRIVER_FOR_CUDA.values()))
    if "too old" in warned or (card.driver < needed if card.driver else not warned):
        has = f"Driver {card.driver}" if card.driver else "The driver"
        return CardTrouble(f"{has} of {card.name} is too old for {build}, which needs {needed} or later", card.fix)
    cause = f" ({warned.splitlines()[0][:200]})" if warned else ""
    return CardTrouble(f"{build} cannot start CUDA on {card.name}{cause}", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")


def _without_kernels(index: int) -> CardTrouble | None:
    import torch

    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # none in a build for AMD
    capability = torch.cuda.get_device_capability(index)
    # A binary runs on later cards of its own generation, and "compute" code is compiled for any later card.
    if not built or any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    ):
        return None
    card = Card(torch.cuda.get_device_name(index), (reported_card() or Card()).driver, capability)
    about = f"{card.name} (compute capability {capability[0]}.{capability[1]})"
    return CardTrouble(f"PyTorch {torch.__version__} has no kernels for {about}", card.fix)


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
