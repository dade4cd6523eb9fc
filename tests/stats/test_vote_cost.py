"""What a vote costs, where its members ask for the same solution."""

from tests.support.commands import thinkfirst


def test_a_vote_whose_members_share_one_call_says_so_on_a_cost_axis(lab):
    vote = ("--limit", 2, "--graph", "vote", "--samples", 3)
    lab.eval(*vote, "--temperature", 0.7)
    assert len(lab.solve_calls) == 6
    drawn = thinkfirst("report", "--x", "seconds", "--json")
    assert drawn.status == 0
    assert "members needed only" not in drawn.out

    assert lab.new_calls(*vote) == (0, 2)  # the planner wrote one plan three times
    assert "Its 3 members needed only 1.0 solutions a problem" in thinkfirst("report", "--x", "seconds", "--json").out
