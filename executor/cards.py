"""Why PyTorch cannot use an NVIDIA card that is there, and which build of it can. Importing this loads no library."""

import os
import re
import subprocess
import warnings
from dataclasses import dataclass

_DRIVER_FOR_CUDA = {12: 525, 13: 580}  # the first driver that runs each major version
_BUILDS = "https://download.pytorch.org/whl"
_TURING, _BLACKWELL = (7, 5), (10, 0)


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
class Trouble:
    """A card that cannot be used."""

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


def card_trouble(index: int = 0) -> Trouble | None:
    """What keeps PyTorch from this card. None if it works, and if there is no such card."""
    import torch

    with warnings.catch_warnings(record=True) as caught:  # PyTorch's own, of many lines, name no command that fits
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return _without_kernels(index) if index < torch.cuda.device_count() else None
        counted = torch.cuda.device_count()  # asks the management library, which works with any driver
    said = " ".join(str(warning.message) for warning in caught)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not ((card := reported_card()) or counted or "too old" in said):
        return None
    card, build, cuda = card or Card(), f"PyTorch {torch.__version__}", torch.version.cuda
    if cuda is None and not counted and "too old" not in said:
        return Trouble(f"{build} is built without CUDA, so it cannot use {card.name}", card.fix)
    needed = _DRIVER_FOR_CUDA.get(int((cuda or "13").partition(".")[0]), max(_DRIVER_FOR_CUDA.values()))
    if "too old" in said or (card.driver < needed if card.driver else not said):
        has = f"Driver {card.driver}" if card.driver else "The driver"
        return Trouble(f"{has} of {card.name} is too old for {build}, which needs {needed} or later", card.fix)
    cause = f" ({said.splitlines()[0][:200]})" if said else ""
    return Trouble(f"{build} cannot start CUDA on {card.name}{cause}", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")


def _without_kernels(index: int) -> Trouble | None:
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
    return Trouble(f"PyTorch {torch.__version__} has no kernels for {about}", card.fix)
