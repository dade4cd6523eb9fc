"""No figure depends on the order of the seeds, and no verdict on rows that an imported file dropped."""

import json
from pathlib import Path

import pytest

from stats.analyses.taxonomy import Failure, pooled_taxonomy
from tests.support.commands import thinkfirst
from tests.support.stores import store_run


def test_errors_counts_every_seed_in_any_order():
    scores = {1: [0] * 3 + [1] * 7, 2: [0, 1] * 5}
    for db, order in (("up.db", (1, 2)), ("down.db", (2, 1))):
        for seed in order:
            settings = {"temperature": 0.7, "seed": seed, "seeds": (seed,)}
            store_run(db, scores[seed], **settings)
            store_run(db, [1] * 9 + [seed - 1], planner="sonnet", **settings)
        (errors,) = thinkfirst("stats", "--errors", "none", "--db", db, "--json").json
        assert (errors["n"], errors["solutions"], errors["failures"]) == (10, 20, 8)
        assert list(errors["sides"]["run"]["seeds"]["accuracies"]) == ["1", "2"]
        (shift,) = thinkfirst("stats", "--errors", "sonnet", "--against", "none", "--db", db, "--json").json
        assert (shift["failures"], shift["against"]["failures"]) == (1, 8)


def test_seeds_that_repeat_the_same_failures_narrow_no_interval():
    once, thrice = (pooled_taxonomy([Failure(None)] * 10 * seeds, [*range(10)] * seeds) for seeds in (1, 3))
    assert thrice.classes[-1].share.ci == pytest.approx(once.classes[-1].share.ci)


def import_rows(name, problems, right):
    rows = [
        {"id": at, "question": f"What is {at} + 0?", "gold": at, "completion": f"#### {at if right(at) else -1}"}
        for at in problems
    ]
    Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert thinkfirst("import", f"{name}.jsonl", "--from", "table", "--name", name, "--benchmark", "sums").status == 0


@pytest.mark.parametrize(
    ("kept", "verdict"),
    [
        ([at for at in range(80) if at % 4], "inconclusive"),  # were the 20 others wrong, it would tie
        ([at for at in range(80) if at != 40], "better"),
        (range(60), "better"),  # a smaller limit
    ],
)
def test_a_verdict_must_hold_whatever_the_rows_that_an_imported_file_lacks(kept, verdict):
    import_rows("whole", range(80), lambda at: at % 4 != 1)
    import_rows("partial", kept, lambda at: True)
    (result,) = thinkfirst("stats", "--compare", "partial", "whole", "--json").json
    assert (result["n"], result["verdict"]) == (len(kept), verdict)
