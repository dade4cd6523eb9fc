"""The diffusion and autoregressive adapters, on small real checkpoints."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import executor
from agents.models.catalog import Catalog, Machine
from agents.models.protocol import (
    Attending,
    LoadError,
    Prompt,
    Request,
    Sampling,
    Segment,
    Tokenizing,
    UnavailableError,
)
from executor import Decoding
from executor.network import attention
from store import InputError
from tests.support.tiny_causal import LLADA, write_causal

DECODING = Decoding(gen_length=16, steps=8, block_length=8, ban_eos=True)
TEXTS = ["3 + 4?", "Mia has 12 apples. " * 4, "What is 2 + 3?", "Ben has 5 more than Ana. " * 2, "1"]


def request(text, settings=DECODING, **fields):
    return Request(
        Prompt((Segment("problem", text), Segment("", "\nPlan:\n"), Segment("plan", "Add."))), settings, **fields
    )


def generate(name, requests, **machine):
    async def together():
        catalog = Catalog(Machine(device="cpu", **machine))
        try:
            return await asyncio.gather(*map(catalog.model(name).generate, requests))
        finally:
            await catalog.aclose()

    return asyncio.run(together())


def model_of(name, **machine):
    return Catalog(Machine(device="cpu", **machine)).model(str(name))


@pytest.fixture(scope="module")
def causal(tmp_path_factory):
    return write_causal(tmp_path_factory.mktemp("causal") / "tiny-ar")


@pytest.mark.parametrize("temperature", [0.0, 0.7])
@pytest.mark.parametrize("kind", ["diffusion", "autoregressive"])
def test_batch_size_and_order_change_nothing(causal, kind, temperature):
    name, settings = f"hf:{causal}", Sampling(12, temperature)
    if kind == "diffusion":
        name, settings = str(LLADA), Decoding(gen_length=8, steps=4, block_length=8, temperature=temperature)
    requests = [request(text, settings, seed=2**62 + index) for index, text in enumerate(TEXTS)]
    alone = generate(name, requests, deterministic=True)
    together = generate(name, requests[::-1], batch_size=3)[::-1]
    assert [reply.text for reply in together] == [reply.text for reply in alone]
    assert [reply.details["flops"] for reply in together] == [reply.details["flops"] for reply in alone]
    assert {reply.details["batch_size"] for reply in alone} == {1}
    assert 1 < max(reply.details["batch_size"] for reply in together) <= 3
    assert len({reply.text for reply in alone}) > 1


def test_a_diffusion_reply_is_the_executors_completion():
    steps = []
    (reply,) = generate(str(LLADA), [request("3 + 4?", on_step=steps.append)])
    direct = executor.load(LLADA, device="cpu")
    ids = executor.inspect(LLADA).tokenizer()(reply.prompt, add_special_tokens=False)["input_ids"]
    (completion,) = direct.generate([ids], DECODING)
    assert (reply.text, reply.details["token_ids"]) == (completion.text, completion.token_ids)
    assert (reply.input_tokens, reply.output_tokens, reply.cost_usd) == (len(ids), completion.output_tokens, 0)
    assert model_of(LLADA).decode(ids[slice(*reply.spans["plan"])]) == "Add."
    assert [canvas.count(None) for canvas in steps] == list(range(14, -1, -2))[: len(steps)]
    assert steps[-1][: len(reply.details["pieces"])] == reply.details["pieces"]
    json.dumps(reply.details)


def test_a_self_plan_is_cut_to_its_budget():
    whole, cut, roomy = generate(str(LLADA), [request("3 + 4?", keep_tokens=keep) for keep in (None, 3, 16)])
    assert whole.output_tokens > 3
    assert (cut.stop_reason, cut.output_tokens, cut.details["token_ids"]) == (
        "length",
        3,
        whole.details["token_ids"][:3],
    )
    assert cut.text == model_of(LLADA).decode(cut.details["token_ids"])
    assert (roomy.text, roomy.stop_reason) == (whole.text, whole.stop_reason)


def test_reading_attention_does_not_change_the_text():
    model, requests = model_of(LLADA, batch_size=2), [request(text) for text in TEXTS[:3]]
    assert isinstance(model, Attending) and isinstance(model, Tokenizing)
    attended = asyncio.run(model.attention(requests, [0, 7], [model.layers - 1]))
    assert [entry.reply.text for entry in attended] == [reply.text for reply in generate(str(LLADA), requests)]
    assert [(shares.step, set(shares.shares)) for shares in attended[0].shares] == [
        (step, {"problem", "plan", "completion"}) for step in (0, 7)
    ]
    with pytest.raises(InputError, match="no step 8"):
        asyncio.run(model.attention(requests, [8], [0]))
    asyncio.run(model.aclose())


def test_greedy_text_equals_transformers_without_the_checkpoints_sampling_defaults(causal):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    replies = generate(f"hf:{causal}", [request(text, Sampling(12)) for text in TEXTS])
    network, tokenizer = AutoModelForCausalLM.from_pretrained(causal), AutoTokenizer.from_pretrained(causal)
    assert network.generation_config.repetition_penalty > 1
    for reply in replies:
        ids = tokenizer(reply.prompt, add_special_tokens=False)["input_ids"]
        new = network.generate(torch.tensor([ids]), max_new_tokens=12, do_sample=False, repetition_penalty=1.0)
        new = new[0, len(ids) :].tolist()
        ended = new[-1] in network.generation_config.eos_token_id
        assert reply.text == tokenizer.decode(new[: len(new) - ended], skip_special_tokens=True)
        assert (reply.input_tokens, reply.output_tokens) == (len(ids), len(new) - ended)
        assert reply.stop_reason == ("end" if ended else "length")
    assert len({reply.output_tokens for reply in replies}) > 1  # so rows did leave the batch at different times


def test_the_seed_decides_a_sampled_text(causal):
    first, again, other = generate(f"hf:{causal}", [request("1", Sampling(8, 5.0), seed=seed) for seed in (1, 1, 2)])
    assert first.text == again.text != other.text


def test_a_request_that_can_never_run_is_refused_without_loading(causal, monkeypatch):
    monkeypatch.setattr("agents.models.local.weights.Weights.load", lambda *_: pytest.fail("loaded"))
    for name, settings, other in [(LLADA, DECODING, Sampling(8)), (f"hf:{causal}", Sampling(8), DECODING)]:
        model = model_of(name)
        model.check()
        for asked, cause in [(request("1 2 " * 3000, settings), "context"), (request("1", other), "decoding settings")]:
            with pytest.raises(InputError, match=cause):
                asyncio.run(model.generate(asked))
        with pytest.raises(InputError, match="surrogate"):
            model.check_request(request("\ud800", settings))


def test_identity_follows_the_weights_and_precision_only(tmp_path):
    moved = Path(shutil.copytree(LLADA, tmp_path / "elsewhere" / "llada"))
    identity = model_of(LLADA).identity()
    assert identity == model_of(moved, batch_size=7).identity()
    assert str(LLADA) not in json.dumps(identity)
    assert model_of(LLADA, dtype="bfloat16").identity() == {**identity, "dtype": "bfloat16"}
    shard = min(moved.glob("model-*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x01")
    assert model_of(moved).identity() != identity


def test_weights_that_do_not_fit_are_unavailable(monkeypatch):
    monkeypatch.setattr(executor.Placement, "free_bytes", 1000)
    with pytest.raises(UnavailableError, match="GB free"):
        model_of(LLADA).check()


def test_the_wrong_kind_of_checkpoint_is_refused_by_name(causal):
    with pytest.raises(InputError, match="without hf:"):
        model_of(f"hf:{LLADA}").check()
    with pytest.raises(InputError, match="hf:"):
        model_of(causal).check()


def test_missing_tensors_are_never_filled_with_noise(causal, tmp_path):
    folder = Path(shutil.copytree(causal, tmp_path / "deeper"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 3}))
    with pytest.raises(LoadError, match="lacks the tensor"):
        generate(f"hf:{folder}", [request("1", Sampling(4))])


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module."])
def test_names_left_by_a_training_wrapper_change_nothing(causal, tmp_path, prefix):
    file = Path(shutil.copytree(causal, tmp_path / "wrapped")) / "model.safetensors"
    wrapped = {
        prefix + name.replace(".mlp.", "._checkpoint_wrapped_module.mlp."): tensor.clone()
        for name, tensor in load_file(file).items()
    }
    save_file(wrapped, file, {"format": "pt"})
    requests = [request(text, Sampling(8, 0.0)) for text in TEXTS]
    found, wanted = ([reply.text for reply in generate(f"hf:{each}", requests)] for each in (file.parent, causal))
    assert found == wanted and any(wanted)


def test_an_autoregressive_model_never_takes_cudnn_which_builds_a_graph_for_each_length(causal, monkeypatch):
    allowed, ruled_out, fused = set(), attention.without_cudnn, torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(attention, "without_cudnn", lambda _: ruled_out(torch.device("cuda")))
    monkeypatch.setattr(
        "torch.nn.functional.scaled_dot_product_attention",
        lambda *given, **named: allowed.add(torch.backends.cuda.cudnn_sdp_enabled()) or fused(*given, **named),
    )
    generate(f"hf:{causal}", [request("1", Sampling(2))])
    assert allowed == {False}


def test_loading_is_silent(causal, capfd):
    generate(f"hf:{causal}", [request("1", Sampling(2))])
    generate(str(LLADA), [request("1")])
    assert capfd.readouterr() == ("", "")
