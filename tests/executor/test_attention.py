import pytest
import torch
from safetensors.torch import load_file

from executor import Decoding, InputError, load
from tests.support.checkpoints import TINY, expected, random_prompts, tiny_model

DECODING = Decoding(16, 8, 8)


def test_maps_and_shares_match_the_published_attention():
    model, case = tiny_model("llada"), expected("llada")["forward"][0]
    stored, maps = load_file(TINY / "llada" / "expected.safetensors"), {}
    wanted = {layer: stored[name] for layer, name in enumerate(case["attention"])}
    model.network.attention_maps(case["input_ids"], [0, 1, 2], maps.__setitem__)
    torch.testing.assert_close(maps, wanted, atol=1e-4, rtol=0)

    (record,) = model.attention([case["input_ids"][:20]], [{"plan": (5, 12)}], Decoding(8, 4, 8), [0], [0, 2])
    assert [found.layer for found in record.shares] == [0, 2]
    for found in record.shares:
        received = wanted[found.layer][:, 20:].mean((0, 1))
        shares = {"plan": received[5:12].sum().item(), "completion": received[20:].sum().item()}
        assert found.shares == pytest.approx(shares, abs=1e-4)


def test_uniform_attention_has_no_excess_and_recording_changes_no_text(family):
    model = load(TINY / family, "cpu")
    for name, view in model.network.tensors().items():
        if "q_proj" in name:
            view.zero_()
    prompts, spans = random_prompts(64, 150), [{"plan": (30, 50), "problem": (0, 30)}, {"plan": (7, 7)}]
    first, second = model.attention(prompts, spans, DECODING, steps=[0, 7], layers=[0, 1])
    assert [(found.step, found.layer) for found in first.shares] == [(0, 0), (0, 1), (7, 0), (7, 1)]
    for found in first.shares:
        assert found.shares == pytest.approx({"plan": 0.25, "problem": 0.375, "completion": 0.2})
        assert (found.tokens["plan"], found.total_tokens, found.excess("plan")) == (20, 80, pytest.approx(1))
    assert second.shares[0].excess("plan") is None
    assert [first.completion.text, second.completion.text] == [c.text for c in model.generate(prompts, DECODING)]


def test_each_step_is_probed_on_the_canvas_that_it_saw(monkeypatch):
    model, seen, probed = tiny_model("llada"), [], []
    decoding = Decoding(16, 8, 8, temperature=0.7, threshold=0.3, early_stop=False)
    model.generate([[1, 2]], decoding, seeds=[5], on_step=seen.append)
    maps = model.network.attention_maps
    monkeypatch.setattr(model.network, "attention_maps", lambda ids, *rest: (probed.append(ids), maps(ids, *rest)))
    (record,) = model.attention([[1, 2]], [{}], decoding, range(16), [0], seeds=[5])
    assert len(record.shares) == len(seen) < 16
    assert probed[1:] == [[1, 2, *step.canvas_ids] for step in seen[:-1]]


@pytest.mark.parametrize(
    ("spans", "step", "layer", "message"),
    [({}, 8, 0, "no step 8"), ({}, 0, 3, "no layer 3"), ({"plan": (1, 3)}, 0, 0, "within its prompt")],
)
def test_probes_that_point_nowhere_are_refused(spans, step, layer, message):
    with pytest.raises(InputError, match=message):
        tiny_model("llada").attention([[1, 2]], [spans], DECODING, [step], [layer])
