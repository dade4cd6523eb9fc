from store.commands import canvas
from store.commands.output import plain
from store.records import Generation
from tests.support.commands import thinkfirst


def test_unsure_tokens_are_coloured_where_they_stand_whatever_lies_between():
    pieces = ["2", " +", " \ufffd", "\ufffd", " 2", "\n", "2", "<|eot_id|>"]
    details = {"pieces": pieces, "confidences": [1, 0.95, 0.1, 0.1, 0.7, 0.2, 0.3, 0.1]}
    generation = Generation("key", "completion", "2 + é 2\n2", details=details)
    canvas.colour(text := plain(generation.text), generation)
    assert [(span.start, span.end, span.style) for span in text.spans] == [(6, 7, "yellow"), (8, 9, "underline red")]
    assert canvas.summary(generation, 0.5).plain == '0.500; least sure: "2" 0.30, "2" 0.70'
    assert canvas.quoted_token("\n", 0.2).plain == r'"\n" 0.20'


def test_traces_sort_by_confidence_across_runs_and_show_gives_it():
    flags = ("--benchmark", "mini-math", "--executor", "mini", "--planner", "none", "--limit", 3)
    assert thinkfirst("eval", *flags, "--steps", "4,8").status == 0
    rising = [trace["confidence"] for trace in thinkfirst("traces", "--sort", "confidence", "--json").json]
    falling = [trace["confidence"] for trace in thinkfirst("traces", "--sort", "-confidence", "--json").json]
    assert len(set(rising)) == 6 and rising == sorted(rising) == falling[::-1]
    first = thinkfirst("traces", "--sort", "confidence").out.splitlines()[2].split()
    assert f"{rising[0]:.3f}" in first and f"Confidence {rising[0]:.3f}" in thinkfirst("show", first[0]).out
