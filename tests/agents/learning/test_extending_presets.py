"""A preset that starts from another, and a preset's training defaults."""

from pathlib import Path

import pytest

from agents.models.catalog import Catalog
from store import InputError


def catalog_with(text):
    Path("thinkfirst.toml").write_text(text)
    return Catalog()


def test_a_preset_inherits_through_a_chain_in_any_order():
    catalog = catalog_with("""
        [models.third]
        extends = "second"
        training = { rank = 4 }
        [models.second]
        extends = "mini"
        decoding = { steps = 32 }
        [models.mini]
        budget = 20
    """)
    third, mini = catalog.preset("third"), catalog.preset("mini")
    assert third.target == mini.target
    assert (third.defaults.template, third.defaults.budget) == ("mini", 20)
    assert third.defaults.decoding == {**mini.defaults.decoding, "steps": 32}
    assert third.defaults.training == {**mini.defaults.training, "rank": 4}
    assert mini.defaults.decoding["steps"] == 16


def test_a_key_does_not_follow_an_extended_preset_to_another_address():
    catalog = catalog_with('[models.mine]\nextends = "llama"\nbase_url = "http://127.0.0.1:9/v1"')
    assert catalog.preset("mine").service.key_variable is None


def test_another_model_does_not_stand_for_the_papers():
    catalog = catalog_with('[models.mine]\nextends = "llada"\nmodel = "someone/other"')
    assert catalog.defaults("mine").paper_executor is None


def test_giving_a_bundled_name_to_another_preset_waits_for_trust():
    assert "mini" in catalog_with('[models.mini]\nextends = "sonnet"').awaiting_trust()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[models.a]\nextends = "b"\n[models.b]\nextends = "a"', "a extends b extends a"),
        ('[models.a]\nextends = "minni"', "Did you mean 'mini'"),
        ("[models.mini]\ntraining = { epoch = 2 }", "Did you mean 'epochs'"),
        ("[models.mini]\ntraining = { rank = 0.5 }", "must be a whole number"),
    ],
)
def test_a_wrong_table_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        catalog_with(text)
