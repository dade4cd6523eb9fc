"""The table of settings, and the condition that is read through it."""

import copy
import json
import pickle
from dataclasses import fields

import pytest

from executor import Decoding
from store.condition import Absent, Condition
from store.settings import SETTINGS, names_in
from tests.support.stores import condition


def test_every_decoding_option_has_a_row_with_its_default():
    rows = {name: SETTINGS[name].default for name in names_in("decoding")}
    defaults = {field.name: field.default for field in fields(Decoding) if field.init}
    assert rows == defaults | {"steps": Decoding().total_steps}


def test_a_new_decoding_option_at_its_default_is_left_out_of_keys():
    """Not even as None: a diffusion planner's identity holds this dict whole."""
    assert list(Decoding().resolved()) == [name for name in names_in("decoding") if SETTINGS[name].always_stored]


@pytest.mark.parametrize(
    ("record", "imported", "name", "state"),
    [
        (condition(), False, "threshold", Absent.OFF),
        (condition(), False, "top_k", Absent.OFF),
        (condition(temperature=0.5), False, "top_k", Absent.OFF),
        (condition(), False, "corruption", Absent.UNUSED),
        (condition("sonnet"), False, "corruption", Absent.OFF),
        (condition(threshold=0.9), False, "steps", Absent.UNUSED),
        (condition(), False, "graph", "single"),
        ({"planner": "none", "block_length": 32}, True, "threshold", Absent.UNKNOWN),
        ({"planner": "none", "block_length": 32}, True, "budget", Absent.UNUSED),
    ],
)
def test_off_is_told_from_unused_and_from_unknown(record, imported, name, state):
    assert Condition(record, imported=imported).state(name) == state


def test_a_condition_is_its_record_and_cannot_change():
    record = condition("sonnet", budget=50, from_a_later_version=[1])
    read = Condition(record, {"threshold": 0.9})
    assert json.dumps(read) == json.dumps(record)
    for same in (read, copy.deepcopy(read), pickle.loads(pickle.dumps(read))):
        assert (same, same.departures) == (record, {"budget": 50, "threshold": None})
    with pytest.raises(TypeError, match="cannot be changed"):
        read["budget"] = 1
