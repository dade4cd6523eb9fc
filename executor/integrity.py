"""Whether weight files are the published ones. A model can survive damage that this still shows."""

import re
from collections.abc import Sequence
from pathlib import Path

from executor.hashes import sha256
from executor.revisions import published_hash
from executor.source import Source
from executor.verify import Check

SUMS = "SHA256SUMS"  # as `sha256sum *.safetensors` writes it
_SUM = re.compile(r"^([0-9a-fA-F]{64}) [ *](?:\./)?(.+?)\s*$", re.MULTILINE)


def check_files(sources: Sequence[Source]) -> Check:
    """Compare each weight file, read whole, with the hub's hash of it, or with the one in its folder's list."""
    known = {source.folder / name: wanted for source in sources for name, wanted in _known_hashes(source).items()}
    if changed := [file.name for file, wanted in known.items() if sha256(file) != wanted]:
        return Check("Weight files", False, f"changed since the hash was taken: {', '.join(changed)}")
    total = sum(len(source.weight_files) for source in sources)
    if not known:
        return Check("Weight files", None, f"not checked, as neither the hub nor a {SUMS} file gives their hashes")
    return Check(
        "Weight files", len(known) == total or None, f"{len(known)} of {total} have a known hash, and match it"
    )


def write_sums(folder: Path) -> None:
    """List the hashes of a folder's weight files."""
    lines = [f"{sha256(file)}  {file.name}\n" for file in sorted(folder.glob("*.safetensors"))]
    (folder / SUMS).write_text("".join(lines), "utf-8")


def _known_hashes(source: Source) -> dict[str, str]:
    if source.repo:
        hashes = {name: published_hash(source.repo, source.folder / name) for name in source.weight_files}
    else:
        listing = source.folder / SUMS
        text = listing.read_text("utf-8-sig", errors="replace") if listing.is_file() else ""
        hashes = {name: wanted.lower() for wanted, name in _SUM.findall(text)}
    return {name: wanted for name in source.weight_files if (wanted := hashes.get(name))}
