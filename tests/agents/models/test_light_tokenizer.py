"""The tokenizer that needs no transformers gives what transformers gives, or leaves the files to it."""

import json
import shutil
from pathlib import Path

import pytest
from jinja2.exceptions import SecurityError
from tokenizers import AddedToken, Tokenizer

from agents.models.chat import ChatEncoder
from agents.models.protocol import Prompt, Segment
from executor import inspect, load
from executor.light_tokenizer import read_light_tokenizer
from executor.vocabulary import load_tokenizer, read_vocabulary
from tests.support.checkpoints import edit_json
from tests.support.commands import ROOT, TINY

FOLDERS = [ROOT / "agents/models/bundled/mini", *sorted(path.parent for path in TINY.glob("*/tokenizer.json"))]
TEXTS = [
    "What is 2+3?",
    "  spaces \r\n\n\tand tabs ",
    "cafe\u0301 中文 🙂 It's",
    "<|eot_id|><|im_end|> <|mdm_mask|><think>",
]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_prompts_ids_spans_and_texts_are_those_of_transformers(folder):
    checkpoint = inspect(folder)
    ours, theirs = read_light_tokenizer(folder), checkpoint.tokenizer()
    assert_alike(ours, theirs, checkpoint.chat_template_kwargs)
    assert checkpoint.vocabulary == read_vocabulary("", checkpoint.config, theirs, checkpoint.architecture.vocab_rows)


@pytest.mark.parametrize("name", ["LLaDA-8B-Instruct", "Dream-v0-Instruct-7B", "SDAR-8B-Chat"])
def test_the_published_settings_and_templates_give_the_ids_of_transformers(name, shared):
    """On a small vocabulary, since the published ones are not at hand."""
    settings = json.loads((shared / "reference/configs" / name / "tokenizer_config.json").read_text("utf-8"))
    bare = json.loads((TINY / "sdar/tokenizer.json").read_text("utf-8"))
    special = {token["content"] for token in bare["added_tokens"]}
    words = [word for word in bare["model"]["vocab"] if word not in special]
    bare["model"]["vocab"] = {word: index for index, word in enumerate(words)}
    backend = Tokenizer.from_str(json.dumps(bare | {"added_tokens": []}))
    added = settings["added_tokens_decoder"].values()
    backend.add_tokens([AddedToken(**token) for token in added])
    backend.save("tokenizer.json")
    settings["added_tokens_decoder"] = dict(enumerate(added, len(words)))
    Path("tokenizer_config.json").write_text(json.dumps(settings))
    assert_alike(read_light_tokenizer(Path.cwd()), load_tokenizer(name, Path.cwd()), {})


def assert_alike(ours, theirs, template_kwargs):
    light, full = (ChatEncoder(each, template_kwargs) for each in (ours, theirs))
    for text in TEXTS:
        for system in ("", "Be brief."):
            prompt = Prompt((Segment("problem", text), Segment("", "\n\nPlan: "), Segment("plan", text)), system, "<a>")
            assert light.encode(prompt) == full.encode(prompt)
        assert light.encode_plain(text) == full.encode_plain(text)
    every = list(range(len(theirs) + 2))
    assert (light.decode(every), light.ordinary_ids) == (full.decode(every), full.ordinary_ids)


@pytest.mark.parametrize(
    "change",
    [
        {"mask_token": "<|new|>"},
        {"added_tokens_decoder": {"358": {"content": "<|new|>", "special": True}}},
        {"tokenizer_class": "GPT2Tokenizer"},
        {"chat_template": "{% generation %}{{ messages[0].content }}{% endgeneration %}"},
        {"chat_template": "{{ strftime_now('%Y') }}{{ messages[0].content }}"},
        {"chat_template": None},
    ],
    ids=str,
)
def test_files_that_transformers_would_complete_are_left_to_it(change):
    folder = Path(shutil.copytree(TINY / "llada", "copy"))
    edit_json(folder / "tokenizer_config.json", **change)
    checkpoint = inspect(folder)
    assert checkpoint.light_tokenizer is checkpoint.tokenizer()


@pytest.mark.parametrize(
    "change", [{"added_tokens_decoder": {}}, {"model_specific_special_tokens": {"a_token": "<a>"}}]
)
def test_settings_from_which_qwens_class_would_get_other_ids_are_left_to_it(change):
    folder = Path(shutil.copytree(TINY / "sdar", "copy"))
    edit_json(folder / "tokenizer_config.json", **change)
    assert read_light_tokenizer(folder) is None


def test_a_pad_token_that_only_the_file_names_is_left_to_transformers():
    folder = Path(shutil.copytree(TINY / "llada", "copy"))
    padded = Tokenizer.from_file(str(folder / "tokenizer.json"))
    padded.enable_padding(pad_token="<new>")
    padded.save(str(folder / "tokenizer.json"))
    assert read_light_tokenizer(folder) is None


@pytest.mark.parametrize("template", ["{{ messages.__class__.__mro__ }}", "{{ namespace(__html__=range) }}"])
def test_a_template_cannot_reach_into_python(template):
    folder = Path(shutil.copytree(TINY / "llada", "copy"))
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    with pytest.raises(SecurityError):
        read_light_tokenizer(folder).apply_chat_template([], tokenize=False)


def test_a_loaded_model_still_offers_the_whole_tokenizer():
    assert type(load(TINY / "llada", "cpu").tokenizer) is type(load_tokenizer("", TINY / "llada"))
