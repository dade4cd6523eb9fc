"""Both SDKs against loopback servers that enforce the documented rules."""

import asyncio
import dataclasses
import logging
import time
from pathlib import Path

import pytest

from agents.models.catalog import Catalog
from agents.models.hosted.retries import _Pace
from agents.models.protocol import (
    BatchGoneError,
    Batching,
    CallError,
    FatalCallError,
    Prompt,
    Request,
    Sampling,
    Segment,
    UnavailableError,
)
from store import InputError
from tests.support.servers import (
    PLAN,
    Answer,
    AnthropicServer,
    Fault,
    OpenAIServer,
    RateLimit,
    Raw,
    error,
    message_text,
)

KEY = "test-key-0123456789"
WAIT = {"retry-after": "0.2"}
both_apis = pytest.mark.parametrize("name", ["sonnet", "llama"])


def request(text="What is 3 + 4?", temperature=0.3, **fields):
    return Request(Prompt((Segment("problem", text),), "Plan.", "<reasoning>"), Sampling(100, temperature), **fields)


def run(model, call):
    async def closing():
        try:
            return await call
        finally:
            await model.aclose()

    return asyncio.run(closing())


def ask(model, *requests):
    async def together():
        return await asyncio.gather(*map(model.generate, requests or [request()]), return_exceptions=True)

    outcomes = run(model, together())
    return outcomes if len(requests) > 1 else outcomes[0]


def in_turn(*outcomes):
    remaining = iter(outcomes)
    return lambda body: next(remaining, PLAN)


@pytest.fixture
def server(monkeypatch):
    with AnthropicServer(key=KEY) as running:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", running.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
        yield running


@pytest.fixture
def model_of(server, monkeypatch):
    def build(name, **settings):
        lines = "".join(f"{key} = {value}\n" for key, value in {"retry_wait_s": 0.001, **settings}.items())
        Path("thinkfirst.toml").write_text(
            f"[models.sonnet]\n{lines}[models.llama]\nbase_url = '{server.url}/v1'\n"
            f"key_variable = 'OPENROUTER_API_KEY'\ninput_price = 3\noutput_price = 15\n{lines}"
        )
        monkeypatch.setenv("THINKFIRST_CONFIG", "thinkfirst.toml")
        return Catalog().model(name)

    return build


@both_apis
def test_a_reply_carries_its_tokens_and_cost(server, model_of, name):
    server.usage = (200, 80)
    reply = ask(model_of(name))
    assert (reply.text, reply.stop_reason, reply.input_tokens, reply.output_tokens) == (PLAN, "end", 200, 80)
    assert (reply.cost_usd, reply.unconfirmed_usd) == (pytest.approx(0.0018), 0)
    assert reply.details["sent"]["temperature"] == server.requests[0]["temperature"] == 0.3
    assert reply.prompt == message_text(server.requests[0]) == "Plan.\n\nWhat is 3 + 4?"  # and no prefill


def test_an_unknown_price_is_unknown_and_a_local_server_is_free(server):
    catalog = Catalog()
    unpriced, local = catalog.model("anthropic:claude-next"), catalog.model(f"openai:mock@{server.url}/v1")
    assert (ask(unpriced).cost_usd, unpriced.max_cost(request())) == (None, None)
    server.key = None
    assert (ask(local).cost_usd, local.max_cost(request())) == (0, 0)


@both_apis
def test_a_cut_reply_is_kept_and_missing_usage_is_not_zero(server, model_of, name):
    server.respond = in_turn(Answer("First we \ud83d", cut=True, report_usage=False))
    reply = ask(model_of(name))
    assert (reply.text, reply.stop_reason, reply.output_tokens, reply.cost_usd) == ("First we ?", "length", None, None)
    assert reply.unconfirmed_usd > 0


def test_a_model_without_a_temperature_says_so_once_and_turns_thinking_off(server, caplog):
    model = Catalog().model("anthropic:claude-sonnet-5-5")
    with caplog.at_level(logging.WARNING):
        settings = [model.sampling(100, 0.3) for _ in range(2)]
    assert settings == [Sampling(100, None)] * 2
    assert caplog.text.count("takes no temperature") == 1
    assert ask(model, request(temperature=None)).cost_usd == pytest.approx(0.0014)
    assert server.requests[0]["thinking"] == {"type": "between_tools"}
    assert server.exchanges[0].headers["anthropic-version"] != "2023-06-01"


def test_a_refused_temperature_is_never_dropped_silently(server):
    outcome = ask(Catalog().model("anthropic:claude-sonnet-5-6"))
    assert isinstance(outcome, FatalCallError)
    assert "takes_temperature = false" in str(outcome)


@both_apis
@pytest.mark.parametrize(
    ("fault", "maybe_billed"),
    [
        *[(status, False) for status in (429, 529, 500, 503)],
        *[(fault, True) for fault in (Fault.HTML, Fault.HALF_BODY, Fault.BLANK_BODY, Fault.ERROR_IN_200, Fault.DROP)],
        (Raw(200, ["not", "a", "reply"]), True),
        (Raw(200, {"choices": [], "content": None}), True),
        (Raw(200, {"choices": [{"finish_reason": "error", "message": {"content": "Half a pl"}}]}), True),
    ],
    ids=str,
)
def test_a_passing_fault_is_retried(server, model_of, name, fault, maybe_billed):
    server.respond = in_turn(fault, fault)
    reply = ask(model_of(name))
    assert (reply.text, reply.details["attempts"], reply.unconfirmed_usd > 0) == (PLAN, 3, maybe_billed)


@both_apis
def test_a_silent_server_meets_the_deadline(server, model_of, name):
    server.respond = lambda body: Fault.HANG
    outcome = ask(model_of(name, timeout_s=60, deadline_s=0.1))
    assert type(outcome) is CallError
    assert outcome.cost_usd is None
    assert "after 1 attempt" in str(outcome) and "no answer" in str(outcome)


def test_a_hang_is_retried(server, model_of):
    server.respond = in_turn(Fault.HANG)
    assert ask(model_of("sonnet", timeout_s=0.5, deadline_s=60)).text == PLAN


def test_a_long_retry_after_is_capped(server, model_of, monkeypatch):
    monkeypatch.setattr("agents.models.hosted.retries.MAX_WAIT_S", 0.01)
    server.respond = in_turn(Raw(429, {}, {"retry-after": "86400"}))
    assert ask(model_of("sonnet")).text == PLAN


@both_apis
def test_a_rate_limit_pauses_every_caller_and_uses_up_no_attempt(server, model_of, name):
    server.intercept = RateLimit(per_s=100, burst=5)
    replies = ask(model_of(name, retries=0, timeout_s=20), *[request(str(number)) for number in range(100)])
    assert [reply.text for reply in replies] == [PLAN] * 100
    assert len(server.requests) == 100


def test_one_refusal_holds_back_the_calls_that_follow(server, model_of):
    sent = []
    server.respond = lambda body: sent.append(time.monotonic()) or (PLAN if sent[1:] else Raw(429, {}, WAIT))
    model = model_of("sonnet")

    async def staggered():
        first = asyncio.create_task(model.generate(request()))
        while not (model._connection and model._connection.retrier._pace.pauses):
            await asyncio.sleep(0.005)
        return await asyncio.gather(first, model.generate(request("Another")))

    assert [reply.text for reply in run(model, staggered())] == [PLAN] * 2
    assert min(sent[1:]) - sent[0] >= 0.2


def test_a_rate_limit_that_never_lifts_ends_at_the_deadline(server, model_of, monkeypatch):
    # The limit's clock runs a hundred times as fast. A short deadline would also cut off a request on a slow machine.
    limited_s = _Pace.limited_s.fget
    monkeypatch.setattr(_Pace, "limited_s", property(lambda pace: 100 * limited_s(pace)))
    server.respond = lambda body: Fault.RATE_LIMIT
    outcome = ask(model_of("sonnet", timeout_s=20, deadline_s=30))
    assert (type(outcome), outcome.cost_usd) == (CallError, 0) and "let no call through" in str(outcome)


@pytest.mark.parametrize("inside_200", [False, True])
def test_a_budget_in_flight_is_waited_for_and_a_moderated_prompt_fails_alone(server, model_of, inside_200):
    def failure(code, message, **metadata):
        return Raw(200 if inside_200 else code, {"error": {"code": code, "message": message, "metadata": metadata}})

    busy = failure(402, "This request would exceed your credits", limit_source="openrouter_in_flight_budget")
    flagged = failure(403, "This model requires moderation", reasons=["violence"], flagged_input="...")
    server.respond = in_turn(busy, busy, flagged)
    refused, answered = ask(model_of("llama", concurrency=1, retries=0), request(), request())
    assert (type(refused), answered.text) == (CallError, PLAN)
    assert "refused this prompt" in str(refused)


@both_apis
@pytest.mark.parametrize("finish", ["abort", "cancelled", "insufficient_system_resource"])
def test_a_reply_that_the_server_broke_off_is_an_error(server, model_of, name, finish):
    server.respond = lambda body: Answer("Half a pl", finish=finish)
    outcome = ask(model_of(name, retries=0))
    assert (type(outcome), outcome.cost_usd) == (CallError, None) and finish in str(outcome)


@both_apis
def test_only_a_known_good_finish_reason_is_an_end(server, model_of, name):
    model = model_of(name)

    def outcome(finish):
        server.respond = lambda body: Answer(finish=finish, usage=(200, 80))
        return ask(model)

    assert {outcome(finish).stop_reason for finish in ("stop", "STOP", "end_turn", "eos", "stop_sequence")} == {"end"}
    assert {outcome(finish).stop_reason for finish in ("length", "MAX_TOKENS", "model_length")} == {"length"}
    refusing = ("refusal", "SAFETY", "recitation", "content_filtered", "guardrail_intervened", "sensitive")
    for finish in (*refusing, "tool_calls", "never heard of"):
        server.requests.clear()
        failure = outcome(finish)
        assert (type(failure), failure.cost_usd, len(server.requests)) == (CallError, pytest.approx(0.0018), 1)
        assert finish in str(failure)


@both_apis
def test_a_reply_with_as_many_tokens_as_the_limit_is_cut_whatever_the_server_says(server, model_of, name):
    server.respond = in_turn(Answer(usage=(200, 100)), Answer(usage=(200, 99)))
    model = model_of(name)
    assert [ask(model).stop_reason for _ in range(2)] == ["length", "end"]


@both_apis
def test_a_model_that_only_thought_has_replied_with_no_text(server, model_of, name):
    thinking = {
        "content": [{"type": "thinking", "thinking": "Hmm."}],
        "choices": [{"message": {"content": None, "reasoning_content": "Hmm."}, "finish_reason": "stop"}],
    }
    server.respond = in_turn(Answer("", cut=True), Answer("", usage=(200, 5), fields=thinking))
    model = model_of(name)
    assert [(reply.text, reply.stop_reason) for reply in (ask(model), ask(model))] == [("", "length"), ("", "end")]


@both_apis
@pytest.mark.parametrize("inside_200", [False, True])
def test_a_refusal_that_quotes_the_problem_is_that_problems_error(server, model_of, name, inside_200):
    def refuse(body):
        said = {"code": 400, "message": f"Input rejected near: {body['messages'][-1]['content'].lower()}"}
        return Raw(200 if inside_200 else 400, {"error": said})

    server.respond = refuse
    words = ("Temperature", "seed", "thinking", "credit balance", "context window", "max_completion_tokens")
    outcomes = ask(model_of(name, concurrency=1), *[request(f"What is her {word} now?") for word in words])
    assert [type(outcome) for outcome in outcomes] == [CallError] * len(words)
    assert len(server.requests) == len(words)


def test_a_setting_is_refused_by_its_name_and_not_by_an_echo_of_the_request(server, model_of):
    server.respond = lambda body: Raw(422, {"detail": [{"msg": "Bad message", "input": body}]})
    assert type(ask(model_of("llama"))) is CallError
    server.respond = lambda body: Raw(400, {"error": {"message": "Too high", "param": "temperature"}})
    assert isinstance(ask(model_of("llama"), request("What is the temperature?")), FatalCallError)


@both_apis
@pytest.mark.parametrize("count", ["n/a", 2**64 - 1, -1, True, None])
def test_a_plan_with_a_senseless_usage_report_is_kept_with_unknown_usage(server, model_of, name, count):
    server.respond = in_turn(
        Answer(fields={"usage": count}),
        Answer(
            fields={
                "usage": dict.fromkeys(["input_tokens", "output_tokens", "prompt_tokens", "completion_tokens"], count)
            }
        ),
    )
    for reply in ask(model_of(name, retries=0), request(), request()):
        assert (reply.text, reply.input_tokens, reply.output_tokens, reply.cost_usd) == (PLAN, None, None, None)


def test_a_gateway_is_sent_the_token_limit_under_the_name_that_it_takes(server, model_of):
    server.limit_name = "max_completion_tokens"
    model = model_of("llama", concurrency=1, retries=0)
    assert [reply.details["sent"]["max_completion_tokens"] for reply in ask(model, request(), request())] == [100] * 2
    assert len(server.exchanges) == 3
    assert model.identity() == model_of("llama").identity()
    Path("thinkfirst.toml").write_text(
        f"[models.x]\nmodel = 'openai:x@{server.url}/v1'\nkey_variable = 'OPENROUTER_API_KEY'\n"
        "token_limit_name = 'max_completion_tokens'"
    )
    assert ask(Catalog().model("x"), request(temperature=0)).text == PLAN
    assert len(server.exchanges) == 4


@pytest.mark.parametrize(
    "refusal",
    [
        Raw(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "max_tokens"], "msg": "Extra inputs"}]}),
        error(400, "max_tokens is deprecated"),
        error(400, "Additional properties are not allowed ('max_tokens' was unexpected)"),
    ],
)
def test_a_refusal_of_the_limits_name_need_not_name_the_other(server, model_of, refusal):
    server.limit_name = "max_completion_tokens"
    server.intercept = lambda exchange: refusal if "max_tokens" in (exchange.body or {}) else None
    assert ask(model_of("llama", retries=0)).text == PLAN


def test_a_limit_that_is_too_high_is_not_sent_under_a_name_that_the_server_may_ignore(server, model_of):
    server.respond = lambda body: error(400, "'max_tokens' or 'max_completion_tokens' is too large: 100")
    assert (type(ask(model_of("llama"))), len(server.exchanges)) == (CallError, 1)


def test_a_key_of_no_workspace_stops_with_advice_until_one_is_named(server, monkeypatch):
    asks = error(400, "This API key is not scoped to a workspace, so the anthropic-workspace-id header is required.")
    server.intercept = lambda exchange: None if exchange.headers.get("anthropic-workspace-id") == "wrkspc_1" else asks
    with pytest.raises(UnavailableError, match="Set ANTHROPIC_WORKSPACE_ID"):
        Catalog().model("sonnet").check()
    assert isinstance(ask(Catalog().model("sonnet")), FatalCallError)
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "wrkspc_1")
    assert ask(Catalog().model("sonnet")).text == PLAN
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "wrkspc_2")
    Path("thinkfirst.toml").write_text("[models.sonnet]\nworkspace = 'wrkspc_1'")
    assert ask(Catalog().model("sonnet")).text == PLAN


@pytest.mark.parametrize("status", [403, 404, 500, 501, 503, Raw(200, {"data": [{"id": None}]})])
def test_a_local_server_need_not_list_its_models_but_one_that_is_loading_is_not_ready(status):
    with OpenAIServer() as local:
        local.intercept = lambda exchange: status if exchange.method == "GET" else None
        model = Catalog().model(f"openai:mock@{local.url}")
        if status == 503:
            with pytest.raises(UnavailableError, match="not ready"):
                model.check()
        else:
            model.check()
            assert (model.identity()["model"], ask(model).text) == ("mock", PLAN)


@both_apis
def test_an_outage_is_an_error_that_cost_nothing(server, model_of, name):
    server.respond = lambda body: Fault.UNAVAILABLE
    outcome = ask(model_of(name, retries=2))
    assert (type(outcome), outcome.cost_usd, outcome.unconfirmed_usd, len(server.requests)) == (CallError, 0, 0, 3)


@pytest.mark.parametrize(("retry_lost", "attempts"), [(True, 4), (False, 1)])
def test_max_cost_covers_every_attempt_that_can_be_billed(server, model_of, retry_lost, attempts):
    model, asked = model_of("sonnet"), request("數" * 50, retry_lost=retry_lost)
    server.respond = lambda body: Fault.DROP
    outcome = ask(model, asked)
    assert len(server.requests) == attempts
    assert outcome.unconfirmed_usd == pytest.approx(model.max_cost(asked))
    assert model.max_cost(asked) > attempts * model.price(150, 100)  # a token for each byte


@both_apis
@pytest.mark.parametrize("outcome", [Fault.EMPTY, Fault.REFUSAL, " \n", Answer("I cannot", refused=True)], ids=str)
def test_an_empty_or_refused_reply_is_an_error_with_its_cost(server, model_of, name, outcome):
    server.respond = lambda body: outcome
    server.usage = (200, 0)
    failure = ask(model_of(name))
    assert (type(failure), failure.cost_usd, len(server.requests)) == (CallError, pytest.approx(0.0006), 1)


@both_apis
@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (Fault.NOT_FOUND, "retired"),
        (Fault.NO_CREDIT, "Add credit"),
        (Fault.SPEND_LIMIT, "Add credit"),
        (error(400, "Your credit balance is too low"), "Add credit"),
        (Raw(200, {"error": {"code": 402, "message": "Insufficient credits"}}), "Add credit"),
        (403, "_API_KEY"),
    ],
    ids=str,
)
def test_a_lasting_fault_stops_waiting_calls_too(server, model_of, name, fault, advice):
    server.respond = lambda body: fault
    outcomes = ask(model_of(name, concurrency=1), *[request()] * 5)
    assert all(type(outcome) is FatalCallError and advice in str(outcome) for outcome in outcomes)
    assert len(server.requests) == 1


def test_a_prompt_that_can_never_be_sent_is_bad_input(server, model_of):
    server.respond = lambda body: error(400, "prompt is too long: 250000 tokens > 200000 maximum")
    assert [type(outcome) for outcome in ask(model_of("sonnet"), request(), request("\ud800"))] == [InputError] * 2
    assert len(server.requests) == 1


@both_apis
def test_concurrency_is_bounded_and_each_reply_finds_its_request(server, model_of, name):
    def late(body):
        text = body["messages"][-1]["content"]
        time.sleep(0.02 * (3 - int(text) % 3))
        return text

    server.respond = late
    replies = ask(model_of(name, concurrency=3), *[request(str(number)) for number in range(9)])
    assert [reply.text for reply in replies] == [str(number) for number in range(9)]
    assert 1 < server.peak_in_flight <= 3


@both_apis
def test_a_refused_key_is_named_but_never_shown(server, model_of, name, caplog):
    server.key = "another"
    with caplog.at_level(logging.DEBUG):
        outcome = ask(model_of(name))
    assert isinstance(outcome, FatalCallError)
    assert "_API_KEY" in str(outcome)
    assert KEY not in str(outcome) + caplog.text
    assert outcome.__cause__ is None


@pytest.mark.parametrize("api", ["anthropic", "openai"])
def test_keys_and_extra_headers_stay_away_from_other_hosts(server, monkeypatch, api):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv(f"{api.upper()}_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}\nauthorization: Bearer {KEY}")
    with (AnthropicServer if api == "anthropic" else OpenAIServer)() as other:
        preset = "sonnet" if api == "anthropic" else "llama"
        Path("thinkfirst.toml").write_text(f"[models.{preset}]\nbase_url = '{other.url}'")
        monkeypatch.setenv("THINKFIRST_CONFIG", "thinkfirst.toml")
        for name in (preset, f"{api}:mock@{other.url}"):
            model = Catalog().model(name)
            model.check()
            assert ask(model).text == PLAN
        assert KEY not in repr(other.exchanges)


def test_a_redirect_is_not_followed(server, model_of):
    with AnthropicServer() as other:
        server.respond = lambda body: Raw(307, b"", {"location": other.url + "/v1/messages"})
        assert isinstance(ask(model_of("sonnet")), FatalCallError)
        assert other.exchanges == []


def test_identity_needs_no_key_and_no_server_but_a_call_needs_both(server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    model = Catalog().model("sonnet")
    assert model.identity()["model"] == "claude-sonnet-4-6"
    with pytest.raises(UnavailableError, match="ANTHROPIC_API_KEY is not set"):
        model.check()
    assert isinstance(ask(model), FatalCallError)
    assert server.exchanges == []


@pytest.mark.parametrize("lifecycle", ["retired", "unknown"])
def test_check_finds_a_retired_model_without_spending(server, lifecycle):
    server.lifecycles["claude-sonnet-4-6"] = lifecycle
    with pytest.raises(UnavailableError, match="retired"):
        Catalog().model("sonnet").check()
    assert server.requests == []


def test_check_announces_a_retirement_and_finds_a_refused_key(server, caplog):
    server.lifecycles["claude-sonnet-4-6"] = "deprecated"
    Catalog().model("sonnet").check()
    assert "retired on 2027-02-17" in caplog.text
    server.key = "another"
    with pytest.raises(UnavailableError, match="Check ANTHROPIC_API_KEY"):
        Catalog().model("sonnet").check()


@pytest.mark.parametrize("fault", [404, 529, Fault.HTML, Fault.HALF_BODY, Fault.BLANK_BODY], ids=str)
def test_check_does_not_condemn_a_model_for_a_gateway_or_a_passing_fault(server, fault):
    server.intercept = lambda exchange: fault if exchange.method == "GET" else None
    model = Catalog().model("sonnet")
    model.check()
    assert ask(model).text == PLAN


def test_a_local_server_is_known_by_the_model_it_reports():
    with OpenAIServer() as local:
        name, identities = f"openai:any@{local.url}", []
        for size in (270, 88):
            local.served = [{"id": "smol.gguf", "owned_by": "llamacpp", "meta": {"size": size}}]
            identities.append(Catalog().model(name).identity())
        ask(Catalog().model(name), request(seed=2**62 + 5))
    assert identities[0]["model"] == "smol.gguf"
    assert identities[0] != identities[1]
    assert (local.requests[0]["seed"], local.requests[0]["top_k"]) == (5, 0)
    with pytest.raises(UnavailableError, match="No server answers"):
        Catalog().model(name).check()


def test_a_model_serves_one_event_loop_after_another(model_of):
    model = model_of("sonnet", concurrency=1)
    assert [reply.text for _ in range(2) for reply in ask(model, request(), request())] == [PLAN] * 4


def test_a_batch_costs_half_and_survives_a_restart(server, model_of):
    outcomes = {"a": "Plan A", "b": "Plan B", "empty": Fault.EMPTY, "late": Fault.EXPIRED, "bad": 500}
    server.respond = lambda body: outcomes[body["messages"][0]["content"]]
    requests = {name: request(name) for name in outcomes}
    model, server.batches_end = model_of("sonnet"), False
    assert isinstance(model, Batching) and not isinstance(model_of("llama"), Batching)
    batch_id = run(model, model.submit_batch(requests))

    model = model_of("sonnet")
    assert not run(model, model.batch_ended(batch_id))
    server.batches_end = True
    assert run(model, model.batch_ended(batch_id))
    server.intercept = lambda exchange, faults=iter([Fault.HTML, Fault.HALF_BODY]): next(faults, None)  # noqa: B008
    results = run(model, model.batch_results(batch_id, requests | {"never-sent": request()}))
    assert (results["a"].text, results["b"].text) == ("Plan A", "Plan B")
    assert results["a"].cost_usd == pytest.approx(0.00105)
    failed = {name: outcome.cost_usd for name, outcome in results.items() if isinstance(outcome, CallError)}
    assert failed == {"empty": pytest.approx(0.0003), "late": 0, "bad": 0, "never-sent": 0}
    assert model.max_batch_cost(request()) == model.max_cost(dataclasses.replace(request(), retry_lost=False)) / 2


def test_a_batch_that_may_exist_is_not_sent_twice(server, model_of):
    model = model_of("sonnet")
    with pytest.raises(InputError, match="HumanEval/0"):
        run(model, model.submit_batch({"HumanEval/0": request()}))
    with pytest.raises(BatchGoneError):
        run(model, model.batch_ended("msgbatch_gone"))
    server.intercept = lambda exchange: Fault.DROP
    with pytest.raises(CallError, match="may have been made"):
        run(model, model.submit_batch({"a": request()}))
    assert [exchange.method for exchange in server.exchanges].count("POST") == 1
