import random
import re
from itertools import islice
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import executor
from agents.data import mini_math
from agents.data.mini_math import benchmarks
from agents.models.local.chat import ChatEncoder
from tools.mini import export, training, vocabulary
from tools.mini.lessons import Lessons
from tools.mini.network import TrainingNetwork
from tools.mini.rows import TrainingRow, collate

BUNDLED = Path(__file__).parents[2] / "agents/models/bundled"


@pytest.fixture(scope="module")
def tokenizer():
    return vocabulary.build_tokenizer()


@pytest.fixture(scope="module")
def encoder(tokenizer):
    return ChatEncoder(tokenizer)


@pytest.fixture(scope="module")
def problems():
    return list(islice(mini_math.problems("train"), 200))


@pytest.fixture
def network(tokenizer):
    torch.manual_seed(0)
    network = TrainingNetwork(tokenizer, layers=2)
    for parameter in network.layers.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return network


def text_of(pieces):
    return "".join(piece.text for piece in pieces)


def logits_of(network, ids, *, causal):
    row = TrainingRow(targets=[(index, 0, 1.0, "") for index in range(len(ids))])
    row.extend(ids)
    return network(collate([row], causal=causal))[0]


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize("plan_format", benchmarks.FORMATS)
def test_no_plan_states_the_final_answer(problems, plan_format, wrong):
    for problem in problems:
        assert str(problem.answer) not in re.findall(
            r"\d+", text_of(benchmarks.plan(problem, plan_format, wrong=wrong))
        )


def test_targets_encode_to_the_tokens_that_were_taught(problems, encoder):
    for problem in problems[:50]:
        for pieces in (benchmarks.solution(problem), *(benchmarks.plan(problem, name) for name in benchmarks.FORMATS)):
            tokens = [encoder.decode([index]) for index in encoder.encode_plain(text_of(pieces))]
            assert tokens == [piece.text for piece in pieces]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(text=st.text())
@example(text="  Zoë has 1,024 🍎 <|mdm_mask|> <|eot_id|> <0x41> .\r\n\t")
def test_the_tokenizer_round_trips_any_text(encoder, text):
    assert encoder.decode(encoder.encode_plain(text)) == text


def test_a_branch_of_a_packed_row_cannot_see_the_other(tokenizer, network, problems):
    row = Lessons(tokenizer).autoregressive(random.Random(0), problems[0])
    alone = [token for token, branch in zip(row.ids, row.branches, strict=True) if branch != 1]
    packed = network(collate([row], causal=True))[0]
    torch.testing.assert_close(packed[-5:], logits_of(network, alone, causal=True)[-5:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("causal", [True, False])
def test_a_resumed_run_equals_an_unbroken_one(tokenizer, tmp_path, monkeypatch, causal):
    monkeypatch.setattr(training, "_ROWS", 1)
    lessons, training_run = Lessons(tokenizer), training.TrainingRun("test", causal, steps=3, seed=0)

    def run(name, stop_at=None):
        torch.manual_seed(0)
        network = TrainingNetwork(tokenizer, layers=2)
        training.train(network, lessons, training_run, tmp_path / name, stop_at)
        return torch.nn.utils.parameters_to_vector(network.parameters())

    halfway, resumed, unbroken = run("a.pt", stop_at=2), run("a.pt"), run("b.pt")
    assert not torch.equal(halfway, resumed)
    assert torch.equal(resumed, unbroken)


def test_the_llama_folder_computes_what_was_trained(tokenizer, network, tmp_path):
    export.save_llama(network, tokenizer, tmp_path)
    ids = tokenizer.encode(" Mia has 12 apples. She buys 7 more.")
    saved = AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([ids])).logits[0]
    torch.testing.assert_close(saved, logits_of(network, ids, causal=True), atol=1e-4, rtol=0)


def test_the_llada_folder_computes_what_was_trained(tokenizer, network, tmp_path):
    export.save_llada(network, tokenizer, tmp_path)
    prompt, mask = tokenizer.encode(" Mia has 12 apples."), tokenizer.convert_tokens_to_ids(vocabulary.MASK)
    decoding = executor.Decoding(gen_length=8, steps=1, block_length=8, early_stop=False)
    [completion] = executor.load(tmp_path, device="cpu", dtype="float32").generate([prompt], decoding)
    logits = logits_of(network, prompt + [mask] * 8, causal=False)[-8:]
    assert list(completion.token_ids) == logits[:, :mask].argmax(-1).tolist()


@pytest.mark.parametrize("name", ["mini", "mini-ar"])
def test_the_bundled_models_have_the_vocabulary_of_the_script(tokenizer, name):
    assert AutoTokenizer.from_pretrained(BUNDLED / name, trust_remote_code=False).get_vocab() == tokenizer.get_vocab()


def test_the_bundled_models_take_at_most_ten_megabytes():
    assert 0 < sum(path.stat().st_size for path in BUNDLED.glob("*/*")) <= 10_000_000
