"""Stock masked LMs under the same sampler, against transformers called plainly."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from executor import Decoding, InputError, inspect, load
from executor.network.packing import Pass
from tests.support.checkpoints import random_prompts, trained_adapter
from tests.support.masked_lms import OWN, build

SEP, MASK = 2, 4
DECODING = Decoding(8, 8, 8, early_stop=False)


@torch.no_grad()
def one_at_a_time(stock, prompt, canvas=(None,) * 8):
    ids = torch.tensor(prompt + [MASK if token is None else token for token in canvas])
    for _ in range(canvas.count(None)):
        p = stock(ids[None]).logits[0].double().softmax(-1)
        p[:, MASK] = 0
        at = p.amax(-1).masked_fill(ids != MASK, -1).argmax()
        ids[at] = p[at].argmax()
    return ids[len(prompt) :].tolist()


def test_a_canvas_is_filled_as_transformers_would_fill_it(tmp_path):
    stock, prompts = build("Bert", tmp_path), random_prompts(3, 11, below=40)
    canvases = [[None, 7, None, None, 9, 9, None, 20], [8, 8, 8, *[None] * 5]]
    done = load(tmp_path, "cpu").generate(prompts, DECODING, canvases=canvases)
    assert [each.token_ids for each in done] == list(map(one_at_a_time, [stock] * 2, prompts, canvases))


@pytest.mark.parametrize("kind", OWN)
def test_a_padded_batch_gives_what_transformers_gives_each_prompt_alone(kind, tmp_path):
    stock, prompts = build(kind, tmp_path), random_prompts(3, 30, 11, below=40)
    model = load(tmp_path, "cpu")
    assert (inspect(tmp_path).family, model.vocabulary.end_ids) == ("masked-lm", (SEP,))
    wanted = [one_at_a_time(stock, prompt) for prompt in prompts]
    assert [completion.token_ids for completion in model.generate(prompts, DECODING)] == wanted

    (record,) = model.attention(prompts[1:2], [{"plan": (5, 20)}], DECODING, steps=[0], layers=[1])
    maps = stock(torch.tensor([prompts[1] + [MASK] * 8]), output_attentions=True).attentions
    assert record.shares[0].shares["plan"] == pytest.approx(maps[1][0, :, 30:, 5:20].sum(-1).mean().item(), abs=1e-5)

    longest = [5] * (inspect(tmp_path).context - 8)
    assert len(model.generate([longest], Decoding(8, 1, 8, early_stop=False))[0].token_ids) == 8
    with pytest.raises(InputError, match="do not fit"):
        model.generate([[*longest, 5]], DECODING)
    with pytest.raises(InputError, match="cache='dual' is not available"):
        model.generate(prompts, Decoding(8, 8, 8, cache="dual"))


def test_a_masked_lm_saved_inside_a_training_wrapper_loads(tmp_path):
    stock, file = build("Bert", tmp_path / "base"), tmp_path / "base" / "model.safetensors"
    wanted = one_at_a_time(stock, [5, 6])
    save_file({f"module._orig_mod.{name}": tensor.clone() for name, tensor in load_file(file).items()}, file)
    assert load(file.parent, "cpu").generate([[5, 6]], DECODING)[0].token_ids == wanted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("rows", "saved"), [(40, None), (48, ["word_embeddings", "decoder"])])
def test_an_adapter_on_a_masked_lm_is_merged_as_peft_applies_it(tmp_path, rows, saved):
    base = build("Bert", tmp_path / "base")
    base.resize_token_embeddings(rows)
    reference = trained_adapter(base, tmp_path / "lora", target_modules=["query", "value"], modules_to_save=saved)
    network, ids = load(tmp_path / "lora", "cpu").network, list(range(5, 20))
    wanted = reference(torch.tensor([ids])).logits[0]
    torch.testing.assert_close(network.logits(Pass.whole([ids], network.device)), wanted, atol=1e-4, rtol=0)


def test_an_encoder_without_its_head_is_refused_and_not_given_a_random_one(tmp_path):
    build("Bert", tmp_path, head="Model")
    with pytest.raises(InputError, match="masked-LM head"):
        load(tmp_path, "cpu")
