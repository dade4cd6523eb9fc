"""What a release stored must still match: the same keys, names and JSON, so that an upgrade buys nothing again.

tests/data/released-keys.json holds what the first release gave for these commands.
"""

import json

import pytest

from store.keys import digest
from tests.support.commands import ROOT, thinkfirst
from tests.support.lab import sql

RELEASED = json.loads((ROOT / "tests/data/released-keys.json").read_text())
ON_MINI = ("--benchmark", "mini-math", "--device", "cpu", "--limit", 1, "--json")


def observed(command, fields):
    """Each run's name, key and a digest of these fields of its JSON, and every generation's key."""
    runs = thinkfirst("eval", *command.split(), *ON_MINI).json
    keys = dict(sql("SELECT id, key FROM run"))
    return {
        "runs": [f"{run['name']} {keys[run['id']]} {digest([run[field] for field in fields])[:8]}" for run in runs],
        "generations": " ".join(key[:8] for (key,) in sql("SELECT key FROM generation ORDER BY key")),
    }


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_keys_names_and_json_are_those_of_the_release(command):
    assert observed(command, RELEASED["fields"]) == RELEASED["commands"][command]
