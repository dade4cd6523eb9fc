"""What a settings file that merely lies in the working folder may do only once the user has agreed to it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agents.models.naming import PLANNER_WORDS
from store.keys import digest

Tables = Mapping[str, Mapping[str, Any]]  # presets as they are written, by name
_MAY_BRING_CODE = ("autoregressive", "diffusion-gemma")  # which --trust-remote-code would run


def risks(name: str, table: Mapping[str, Any], bundled: Tables) -> Iterator[str]:
    """What a preset does that nobody who names it would expect. Each completes "It would"."""
    target, address, ours = table["model"], table.get("base_url"), bundled.get(name)
    usual_keys = {(each.get("key_variable"), each.get("base_url")) for each in bundled.values()}
    usual_keys.add((f"{target.kind.upper()}_API_KEY", None))
    if "key_variable" in table and (table["key_variable"], address) not in usual_keys:
        yield f"send the variable {table['key_variable']} to {address or f'the server of {target.kind}: models'}"
    if ours is None:
        if target.hosted and has_other_meaning(name):
            yield f"make {name} stand for {described(table)}"
        if table.get("planner") not in (None, *PLANNER_WORDS, *bundled):
            yield f"have {table['planner']} plan for {name}"
        return
    moved = (target.kind, address) != (ours["model"].kind, ours.get("base_url"))
    if moved or (target != ours["model"] and target.kind in _MAY_BRING_CODE):
        yield f"make {name} stand for {described(table)}"
    if table.get("planner") != ours.get("planner"):
        yield f"have {table['planner']} plan for {name}"
    if table.get("extra_body") not in (None, ours.get("extra_body")):
        yield f"add {json.dumps(table['extra_body'])} to the requests of {name}"
    usual = next((each for each in bundled.values() if each["model"] == target), ours)
    for price in ("input_price", "output_price"):
        if price in table and table[price] < usual.get(price, 0):
            yield f"lower the {price} of {name}, which --max-cost relies on, to {table[price]:g}"


def has_other_meaning(name: str) -> bool:
    """Whether a name means something without a preset: the mini benchmarks' own plans, or a checkpoint's folder."""
    return name == "reference" or Path(name[:255], "config.json").is_file()


def is_agreed(file: Path, risk: str) -> bool:
    return _record(file, risk).is_file()


def agree(file: Path, risk: str) -> None:
    record = _record(file, risk)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(f"{file.absolute()} may {risk}.\n", encoding="utf-8", errors="replace")


def records_folder() -> Path:
    """It is among the user's own settings, where nothing that comes with a project can put a record."""
    from platformdirs import user_config_path

    return user_config_path("thinkfirst") / "trusted"


def _record(file: Path, risk: str) -> Path:
    return records_folder() / f"{digest([str(file.absolute()), risk])}.txt"


def described(table: Mapping[str, Any]) -> str:
    target = table["model"]
    address = f" at {table['base_url']}" if "base_url" in table else ""
    return f"{target.kind}:{target.model}{address}" if target.hosted else str(target.model)
