"""A real pretrained model: through the local adapter, and behind llama.cpp through both SDKs."""

import asyncio
from pathlib import Path

import pytest

import executor
from agents.models.catalog import Catalog, Machine
from agents.models.protocol import FatalCallError, Prompt, Request, Sampling, Segment
from store import InputError
from tests.support.checkpoints import SMOL
from tests.support.llama_cpp import find_server, serving, write_gguf

pytestmark = pytest.mark.slow

CAPITAL = "What is the capital of France?"


def request(text, max_tokens=12, temperature=0.0, seed=0):
    return Request(Prompt((Segment("problem", text),), "Answer briefly."), Sampling(max_tokens, temperature), seed)


def ask(name, *requests):
    async def together():
        catalog = Catalog(Machine(device="cpu"))
        try:
            return await asyncio.gather(*map(catalog.model(name).generate, requests), return_exceptions=True)
        finally:
            await catalog.aclose()

    return asyncio.run(together())


@pytest.fixture(scope="module")
def folder():
    try:
        return executor.locate(SMOL).fetch_weights()
    except executor.InputError as error:
        pytest.skip(f"needs {SMOL} from the Hugging Face hub: {error}")


@pytest.fixture(scope="module")
def local_replies(folder):
    return ask(f"hf:{SMOL}", request(CAPITAL), request("Tell me, at length and in order, how bread is made.", 12))


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    if find_server() is None:
        pytest.skip("needs llama.cpp's llama-server, on PATH or in .tools/bin")
    pytest.importorskip("gguf")
    path = write_gguf(request.getfixturevalue("folder"), tmp_path_factory.mktemp("gguf") / "smol.gguf")
    with serving(path, "local-key") as url:
        yield url
    path.unlink()


def test_a_real_model_answers_through_the_local_adapter(local_replies, folder):
    short, long = local_replies
    assert "Paris" in short.text
    assert (short.stop_reason, long.stop_reason, long.output_tokens) == ("end", "length", 12)
    tokens = short.input_tokens + short.output_tokens
    assert short.details["flops"] == pytest.approx(2 * 106e6 * tokens, rel=0.1)  # its weights, less the embedding
    identity = Catalog(Machine(device="cpu")).model(f"hf:{SMOL}").identity()
    assert [identity["model"], identity["revision"]] == SMOL.split("@")
    assert identity["revision"] == folder.name


@pytest.mark.parametrize(("api", "path"), [("anthropic", ""), ("openai", "/v1")])
def test_each_sdk_gets_the_same_answer_from_llama_cpp(server, local_replies, monkeypatch, api, path):
    Path("thinkfirst.toml").write_text(
        f"[models.served]\nmodel = '{api}:any@{server}{path}'\nkey_variable = 'LOCAL_KEY'"
    )
    monkeypatch.setenv("THINKFIRST_CONFIG", "thinkfirst.toml")
    monkeypatch.setenv("LOCAL_KEY", "local-key")
    identity = Catalog().model("served").identity()
    assert (identity["model"], identity["served"]["n_params"]) == ("smol", 134_515_008)

    reply, cut, overlong = ask("served", request(CAPITAL), request(CAPITAL, 2), request("a b " * 1000))
    assert (reply.text, reply.input_tokens) == (local_replies[0].text, local_replies[0].input_tokens)
    assert (reply.stop_reason, reply.cost_usd, cut.stop_reason, cut.output_tokens) == ("end", 0, "length", 2)
    assert type(overlong) is InputError

    monkeypatch.setenv("LOCAL_KEY", "wrong")
    assert isinstance(ask("served", request(CAPITAL))[0], FatalCallError)


def test_a_seed_repeats_a_sampled_text_on_llama_cpp(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "local-key")
    first, again, other = (ask("openai:smol", request("Tell a story.", 8, 1.5, seed))[0].text for seed in (1, 1, 2))
    assert first == again != other
