"""Diffusion models behind a server, on loopback servers that enforce the documented rules."""

from pathlib import Path

import pytest

from agents.models.catalog import Catalog
from store import InputError, queries
from store.database import Database
from tests.support.commands import thinkfirst
from tests.support.lab import write_problems
from tests.support.servers import InceptionServer, OpenAIServer, VllmDiffusionServer

ARMS = ("--data", "sums.jsonl", "--planner", "self,none", "--json")


def serve(server, table, model="mock"):
    write_problems(3)
    Path("thinkfirst.toml").write_text(f"[models.served]\nmodel = 'openai:{model}@{server.url}'\n{table}")


def runs(*flags, executor="served"):
    result = thinkfirst("eval", "--executor", executor, *ARMS, *flags)
    assert result.status == 0, result.err
    assert [run["n"] for run in result.json] == [3, 3]
    return result.json


@pytest.mark.parametrize("diffusion", ["'vllm'", "true"])
def test_vllm_is_sent_no_temperature_and_no_seed_and_each_seed_is_another_draw(diffusion):
    with VllmDiffusionServer() as server:
        serve(server, f"diffusion = {diffusion}\nlaunch = {{ canvas_length = 256 }}")
        model = runs()[0]["condition"]["executor_model"]
        assert (model["diffusion"], model["launch"]) == (True, {"canvas_length": 256})
        assert {key for body in server.requests for key in body} == {"model", "messages", "max_tokens"}
        server.requests.clear()
        runs("--seed", 1)
        assert len(server.requests) == 6


@pytest.mark.parametrize("planner", ["self", "none"])  # the first is refused for its seed, the other its temperature
def test_a_diffusion_server_that_no_preset_describes_stops_the_run_with_advice(planner):
    with VllmDiffusionServer() as server:
        serve(server, "")
        result = thinkfirst("eval", "--executor", "served", "--data", "sums.jsonl", "--planner", planner)
    assert result.status == 1 and 'diffusion = "vllm"' in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("table", "model", "temperatures"),
    [
        ("diffusion = 'sglang'", "LLaDA2.1-mini", {0}),
        ("diffusion = 'sglang'", "diffusiongemma", {None}),
        ("diffusion = 'sglang'\nlaunch = { algorithm = 'Gemma4Renoise' }", "mock", {None}),
        ("diffusion = 'lmdeploy'", "SDAR-8B-Chat", {0, 0.3}),
    ],
)
def test_a_run_records_the_temperature_that_its_server_really_uses(table, model, temperatures):
    with OpenAIServer() as server:
        serve(server, table, model)
        condition = runs()[0]["condition"]
    assert {body.get("temperature") for body in server.requests} == temperatures
    assert {condition["temperature"], condition["planner_temperature"]} == temperatures


def test_other_launch_settings_are_another_condition():
    with OpenAIServer() as server:
        for threshold in (0.9, 0.5):
            serve(server, f"diffusion = 'sglang'\nlaunch = {{ threshold = {threshold} }}")
            server.requests.clear()
            runs()
            assert len(server.requests) == 9
            assert "launch" not in server.requests[0] and "threshold" not in server.requests[0]


@pytest.mark.parametrize("flag", [("--steps", 64), ("--temperature", 0.5), ("--planner-temperature", 0.5), ("--fast",)])
def test_a_setting_that_the_server_would_ignore_is_refused(flag):
    with OpenAIServer() as server:
        serve(server, "diffusion = 'sglang'")
        result = thinkfirst("eval", "--executor", "served", *ARMS, *flag)
    assert (result.status, server.requests) == (2, [])
    assert f"would ignore {flag[0]}" in result.err


@pytest.mark.parametrize(
    ("table", "cause"),
    [("diffusion = 'vllm'\nextra_body = { min_p = 0.1 }", "min_p"), ("diffusion = 'tgi'", "sglang, vllm")],
)
def test_a_preset_that_cannot_work_is_refused(table, cause):
    Path("thinkfirst.toml").write_text(f"[models.served]\nmodel = 'openai:mock@http://127.0.0.1:9/v1'\n{table}")
    with pytest.raises(InputError, match=cause):
        Catalog()


def test_mercury_answers_without_reasoning_and_counts_as_diffusion_in_a_report(monkeypatch):

    monkeypatch.setenv("INCEPTION_API_KEY", "key-of-the-test")
    write_problems(3)
    with InceptionServer(key="key-of-the-test") as server:
        Path("thinkfirst.toml").write_text(
            f"[models.mercury]\nbase_url = '{server.url}'\nkey_variable = 'INCEPTION_API_KEY'"
        )
        monkeypatch.setenv("THINKFIRST_CONFIG", "thinkfirst.toml")
        bare = runs(executor="mercury")[1]
    assert {(body["model"], body["reasoning_effort"]) for body in server.requests} == {("mercury-2.5", "instant")}
    assert bare["cost_usd"] == pytest.approx(3 * (200 * 0.2 + 100 * 0.75) / 1e6)
    with Database.open(None) as database, database.read() as connection:
        assert not queries.get_run(connection, bare["id"]).condition.autoregressive
