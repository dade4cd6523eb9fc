"""`--fast` is short for three settings, and only they are recorded."""

from pathlib import Path

import pytest

from agents.experiments.spec import changes_of, flag_grid
from store import InputError
from tests.support.commands import TINY, thinkfirst

ON_MINI = ("--benchmark", "mini-math", "--executor", "mini", "--planner", "none", "--limit", 1, "--json")


def test_fast_is_the_same_run_as_its_settings_from_a_flag_a_file_or_an_export():
    (fast,) = thinkfirst("eval", *ON_MINI, "--fast").json
    assert [fast["condition"][name] for name in ("cache", "focus", "refresh")] == ["dual", 4, 0.125]
    assert "fast" not in fast["condition"]
    Path("quick.toml").write_text("[grid]\nfast = true")
    thinkfirst("export", "-o", "quick.jsonl")
    for arguments in (
        (*ON_MINI, "--cache", "dual", "--focus", 4, "--refresh", 0.125),
        ("quick.toml", *ON_MINI),
        ("quick.jsonl", "--json"),
    ):
        assert [run["id"] for run in thinkfirst("eval", *arguments).json] == [fast["id"]]


def test_a_refresh_of_zero_is_recorded_and_none_is_not():
    zero, off = thinkfirst("eval", *ON_MINI, "--cache", "dual", "--refresh", "0,none").json
    assert zero["condition"]["refresh"] == 0
    assert "refresh" not in off["condition"]


def test_a_stated_setting_wins_over_fast():
    assert flag_grid({"fast": True, "focus": "8,none"}) == {
        "cache": ("dual",),
        "focus": (8, "none"),
        "refresh": (0.125,),
    }


@pytest.mark.parametrize("cache", ["prefix", "none", "none,dual"])
def test_fast_beside_another_cache_is_refused_by_name(cache):
    assert flag_grid({"fast": True, "cache": "dual"}) == flag_grid({"fast": True})
    with pytest.raises(InputError, match="fast needs the dual cache"):
        flag_grid({"fast": True, "cache": cache})


def test_one_call_of_a_graph_can_turn_fast_on_or_off():
    assert changes_of({"fast": True}, "") == {"cache": "dual", "focus": 4, "refresh": 0.125}
    assert changes_of({"fast": False}, "") == {"cache": "none", "focus": "none", "refresh": "none"}


@pytest.mark.parametrize("value", ["yes", 1, [True, False]])
def test_fast_is_true_or_false(value):
    with pytest.raises(InputError, match="fast must be true or false"):
        flag_grid({"fast": value})


def test_a_block_family_refuses_fast_by_name():
    refused = thinkfirst("solve", "1 + 1", "--executor", TINY / "sdar", "--planner", "none", "--fast")
    assert refused.status == 2
    assert "cannot honour --fast" in refused.err
