"""DiffusionGemma, on a small random model."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from agents.data import Problem
from agents.graph.condition import LiveCondition, PlanSource
from agents.graph.templates import load_template
from agents.models.catalog import Catalog
from agents.models.local.diffusion_gemma import GemmaModel, Renoising
from agents.models.protocol import Conversation, Prompt, Request, Segment
from executor import Job, resolve_device
from store import InputError
from tests.support.commands import thinkfirst
from tests.support.lab import write_problems
from tests.support.tiny_gemma import write_gemma


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_gemma(tmp_path_factory.mktemp("gemma") / "tiny-gemma")


def request(text="What is 3 + 4?", seed=1, **settings):
    return Request(Prompt((Segment("problem", text),)), Renoising(12, **settings), seed)


def ask(folder, *requests):
    async def together(catalog):
        try:
            return await asyncio.gather(*map(catalog.model(str(folder)).generate, requests))
        finally:
            await catalog.aclose()

    return asyncio.run(together(Catalog()))


def test_the_text_is_the_librarys_for_that_seed_cut_to_the_length(folder):
    (reply,) = ask(folder, request())
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    prompt = torch.tensor([tokenizer(reply.prompt, add_special_tokens=False)["input_ids"]])
    network = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(folder)
    torch.manual_seed(1)
    canvases = network.generate(input_ids=prompt, max_new_tokens=12).sequences[0, prompt.shape[1] :]
    assert (len(canvases), reply.output_tokens, reply.stop_reason) == (16, 12, "length")
    assert reply.text == tokenizer.decode(canvases[:12], skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert (reply.details["forward_passes"], reply.details["flops"]) == (6, None)


def test_a_text_depends_on_its_own_seed_alone_and_leaves_the_users_generator_as_it_was(folder):
    (alone,) = ask(folder, request())
    before = torch.get_rng_state()
    other_seed, _, among_others, hurried = ask(
        folder, request(seed=2), request("Another problem"), request(), request(steps_per_block=1)
    )
    assert alone.text == among_others.text != other_seed.text
    assert hurried.details["forward_passes"] == 2
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("said", "text"),
    [("<|channel>thought\n<channel|>7", "7"), ("<|channel>thought\n6<channel|>7", "<|channel>thought\n6<channel|>7")],
)
def test_the_text_ends_at_its_first_end_token_and_keeps_only_a_thought_that_is_not_empty(folder, said, text):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|channel>", "<channel|>"]})
    network = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(folder)
    ids = tokenizer(f"{said}{tokenizer.eos_token}8", add_special_tokens=False)["input_ids"]
    network.generate = lambda **_: transformers.utils.ModelOutput(sequences=torch.tensor([[5, *ids]]))
    model, jobs = GemmaModel(network, tokenizer, resolve_device("cpu", "float32")), iter([[Job([5])], []])
    ((_, completion),) = model.stream(lambda _: next(jobs), Renoising(64), batch_size=None, should_stop=lambda: False)
    assert (completion.text, completion.ended) == (text, True)


@pytest.mark.parametrize("in_template", [False, True])
def test_a_prefill_follows_one_empty_thought(folder, in_template):
    empty, copy = "<|channel>thought\n<channel|>", shutil.copytree(folder, "copy")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|channel>", "<channel|>"]})
    tokenizer.chat_template = "{{ messages[0].content }} Model:" + (empty if in_template else "")
    tokenizer.save_pretrained(copy)
    model, segments = Catalog().model("./copy"), (Segment("problem", "Sum."),)
    assert model.render(Prompt(segments, prefill="<reasoning>"))[0] == f"Sum. Model:{empty}<reasoning>"
    assert model.render(Prompt(segments))[0].endswith(empty) == in_template


def test_it_plans_for_itself_and_its_export_repeats(folder):
    write_problems(2)
    flags = ("--executor", folder, "--planner", "self,none", "--gen-length", 8, "--budget", 8, "--template", "mini")
    result = thinkfirst("eval", "--data", "sums.jsonl", *flags, "--steps-per-block", 2, "--json")
    assert result.status == 0, result.err
    for run in result.json:
        condition = run["condition"]
        assert (run["n"], condition["executor_model"]["diffusion"], condition["seed"]) == (2, True, 42)
        assert (condition["steps_per_block"], condition["temperature"]) == (2, None)
    assert thinkfirst("export", "--output", "runs.jsonl").status == 0
    again = thinkfirst("eval", "runs.jsonl", "--db", "again.db", "--json")
    assert [run["condition"] for run in again.json] == [run["condition"] for run in result.json]


@pytest.mark.parametrize(
    "flag",
    [
        ("--temperature", 0),
        ("--top-k", 5),
        ("--steps", 8),
        ("--cache", "dual"),
        ("--planner-temperature", 1),
        ("--compile",),
    ],
)
def test_a_setting_that_it_would_ignore_is_refused(folder, flag):
    result = thinkfirst("solve", "What is 3 + 4?", "--executor", folder, "--planner", "self", *flag)
    assert result.status == 2 and f"would ignore {flag[0]}." in " ".join(result.err.split())


def test_quantising_it_is_refused(folder):
    with pytest.raises(InputError, match="would ignore --quantize"):
        Catalog().model(str(folder), "int8")


def test_every_name_for_it_finds_it(folder):
    names = ["diffusion-gemma", "lab/DiffusionGemma-sft", "diffusion-gemma:lab/tuned", f"hf:{folder}", str(folder)]
    assert {Catalog().preset(name).target.kind for name in names} == {"diffusion-gemma"}
    Path("other").mkdir()
    Path("other/config.json").write_text('{"model_type": "llama"}')
    Path("other/model.safetensors").touch()
    with pytest.raises(InputError, match="not a DiffusionGemma"):
        Catalog().model("diffusion-gemma:other").identity()


def test_a_transformers_without_it_is_named(folder, monkeypatch):
    monkeypatch.setattr("agents.models.local.diffusion_gemma._LOADER", "ModelOfALaterVersion")
    with pytest.raises(InputError, match=f"transformers {transformers.__version__} does not have.*--upgrade"):
        Catalog().model(str(folder)).check()


def test_only_a_prefill_that_has_moved_is_a_new_call(folder):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|channel>", "<channel|>"]})
    tokenizer.save_pretrained(shutil.copytree(folder, "copy"))
    model, empty = Catalog().model("./copy"), "<|channel>thought\n<channel|>"
    assert model.identity()["sampler_version"] == 1  # as released
    for prefill, given in (("", ""), ("<a>", empty + "<a>")):
        template = replace(load_template("mini"), prefill=prefill)
        condition = LiveCondition(PlanSource(), "copy", model, Renoising(8), template, "", 0)
        assert condition.request(Problem("1", "Sum."), None).prompt.prefill == given
        assert condition.record()["prompt"]["prefill"] == given
    from_client = Conversation("Sum.", prefill="So").around(Prompt(()))
    assert model.after_empty_thought(from_client).prefill_plain_from == len(empty)
