"""`serve` as its clients meet it: a process on loopback, called through the openai SDK."""

import http.client
import json
import re
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import openai
import pytest

from agents.data.mini_math import test_problems as mini_problems
from agents.models.catalog import Catalog
from tests.support.commands import thinkfirst
from tests.support.forking import fork
from tests.support.lab import answer, is_plan, number_in, sql
from tests.support.servers import Answer, Fault, error
from tests.support.waiting import wait_until

HOSTED = ("--executor", "solver", "--planner", "sonnet")
READY = re.compile(r'(?:Serving .* at |"base_url": ")http://127\.0\.0\.1:(\d+)/v1')


class Served:
    def __init__(self, process, key):
        wait_until(lambda: READY.search(process.output), process)
        self.process, self.port = process, int(READY.search(process.output)[1])
        self.client = openai.OpenAI(base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key, max_retries=0)

    def ask(self, question, model="any", **more):
        messages = [{"role": "user", "content": question}] if isinstance(question, str) else question
        return self.client.chat.completions.create(model=model, messages=messages, **more)

    def refusal(self, *question, **more):
        with pytest.raises(openai.APIStatusError) as raised:
            self.ask(*question, **more)
        return raised.value

    def send(self, body, path="/v1/chat/completions", **headers):
        """Any bytes, on a connection that the caller closes."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("POST", path, body, {"Content-Type": "application/json", **named})
        return connection

    def post(self, *body, **headers):
        with closing(self.send(*body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response).get("error", {}).get("code")


@contextmanager
def serving(*arguments, key="unused"):
    with fork("serve", "--port", 0, *arguments) as process:
        served = Served(process, key)
        with served.client:
            yield served


def sum_of(number):
    return f"What is {number} + 1000?"


def body_of(question):
    return json.dumps({"messages": [{"role": "user", "content": question}]})


def text_of(reply):
    return reply.choices[0].message.content


def trace_of(reply):
    return thinkfirst("show", reply.thinkfirst["trace_id"], "--json").json


def count(table):
    return sql(f"select count(*) from {table}")[0][0]


def hold_plans(lab):
    """The planner answers once the event is set."""
    go = threading.Event()
    lab.server.respond = lambda body: (not is_plan(body) or go.wait(60)) and answer(body)
    return go


def test_a_served_cascade_writes_what_eval_writes_in_shared_batches_and_cuts_it_as_asked():
    Path("e.toml").write_text(
        '[grid]\nbenchmark = "mini-math-hard"\nexecutor = "mini"\ngraph = ["single", "thrifty"]\n'
        '[graphs.thrifty]\nkind = "cascade"\naccept = 0.99\n'
    )
    assert thinkfirst("eval", "e.toml", "--graph", "thrifty", "--limit", 12, "--db", "eval.db").status == 0
    expected = thinkfirst("traces", "--db", "eval.db", "--json").json
    assert {trace["plan"] is None for trace in expected} == {True, False}
    with serving("e.toml") as served, ThreadPoolExecutor(12) as pool:
        single, cascade = (model.id for model in served.client.models.list())
        assert (single, served.client.models.retrieve(cascade).id) == ("mini/mini-ar", cascade)
        assert served.refusal("Hi", "gpt-4").code == "model_not_found"
        replies = list(pool.map(lambda trace: served.ask(trace["problem"], cascade), expected))
        for reply, trace in zip(replies, expected, strict=True):
            assert (text_of(reply), reply.thinkfirst["plan"]) == (trace["completion"], trace["plan"])
            assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
                trace["input_tokens"],
                trace["output_tokens"],
            )
        assert max(trace_of(reply)["batch_size"] for reply in replies) > 1

        whole, made = next(trace for trace in expected if trace["stop_reason"] == "end"), count("generation")
        decode = Catalog().model("mini").decode
        for limit in ("max_tokens", "max_completion_tokens"):
            cut = served.ask(whole["problem"], cascade, **{limit: 5})
            said = (text_of(cut), cut.choices[0].finish_reason, cut.usage.completion_tokens)
            assert said == (decode(whole["token_ids"][:5]), "length", 5)
        stopped = served.ask(whole["problem"], cascade, stop=["never", "="], temperature=0, seed=1234, top_p=1)
        assert (text_of(stopped), stopped.choices[0].finish_reason) == (whole["completion"].split("=")[0], "stop")
        written = stopped.usage.completion_tokens
        assert "=" in decode(whole["token_ids"][:written]) and "=" not in decode(whole["token_ids"][: written - 1])
        roomy = served.ask(whole["problem"], cascade, max_tokens=whole["output_tokens"])
        assert (text_of(roomy), roomy.choices[0].finish_reason) == (whole["completion"], "stop")
        assert served.refusal("Mia has 3 pens. " * 2000, single).code == "context_length_exceeded"
        assert (count("generation"), count("trace"), count("run")) == (made, 12, 1)

        drawn = [text_of(served.ask(mini_problems(1)[0].text, single, temperature=2, seed=seed)) for seed in (1, -2, 1)]
        assert drawn[0] == drawn[2] != drawn[1]

        turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Mia"), ("assistant", "So")]
        chat = served.ask([{"role": role, "content": text} for role, text in turns], single)
        prompt = trace_of(chat)["prompt"]
        assert "Be brief.<|eot_id|>Hi<|eot_id|>Hello<|eot_id|>" in prompt and prompt.endswith("<reasoning>So")


def test_the_executor_sees_the_messages_and_the_plan_and_nothing_of_a_benchmark(lab):
    with serving(*HOSTED) as served:
        reply = served.ask(sum_of(1))
        plan = reply.thinkfirst["plan"]
        assert lab.solve_calls[0]["messages"] == [
            {"role": "user", "content": f"{sum_of(1)}\n\nUse this plan for your reply:\n{plan}"}
        ]
        assert (text_of(reply), reply.usage.total_tokens) == ("<answer>\\boxed{1001}</answer>", 300)
        assert reply.thinkfirst["cost_usd"] == trace_of(reply)["cost_usd"] > 0

        *chunks, last = served.ask(sum_of(1), stream=True, stream_options={"include_usage": True})
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text_of(reply)
        assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", reply.usage)
        assert len(lab.server.requests) == 2

        parts = [{"type": "text", "text": "Now:"}, {"type": "text", "text": sum_of(2)}]
        turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", parts)]
        talk = served.ask([{"role": role, "content": content} for role, content in turns])
        said = f"Be brief.\n\nUser: Hi\n\nAssistant: Hello\n\nUser: Now:\n{sum_of(2)}"
        assert trace_of(talk)["problem"] == said
        assert said in lab.plan_calls[-1]["messages"][-1]["content"]
        *earlier, (role, last) = [(each["role"], each["content"]) for each in lab.solve_calls[-1]["messages"]]
        assert (earlier, role) == (turns[:-1], "user") and last.startswith(f"Now:\n{sum_of(2)}\n\nUse this plan")
        imitation = served.ask(said)
        assert len(lab.solve_calls[-1]["messages"]) == 1 and trace_of(imitation)["id"] != trace_of(talk)["id"]
        assert trace_of(served.ask(f"  {sum_of(1)}"))["id"] != trace_of(reply)["id"]

        lab.server.respond = lambda body: Answer("One thousand and", cut=True, report_usage=False)
        short = served.ask(sum_of(1), max_tokens=3)
        assert (lab.solve_calls[-1]["max_tokens"], short.choices[0].finish_reason, short.usage) == (3, "length", None)

    lab.server.respond = answer
    assert [run["ungraded"] for run in thinkfirst("runs", "--json").json] == [4, 1]
    assert thinkfirst("export", "--output", "out.jsonl").status == 0
    assert thinkfirst("import", "out.jsonl", "--from", "thinkfirst", "--db", "copy.db").status == 0
    assert len(thinkfirst("traces", "--db", "copy.db", "--json").json) == 5
    lab.eval("--planner", "sonnet,none", "--limit", 4)
    assert thinkfirst("stats", "--compare", "sonnet", "none").status == 0
    assert len(thinkfirst("traces", "--run", "origin=serve", "--json").json) == 5


def test_the_papers_template_is_served_from_the_calls_of_eval(lab):
    lab.eval("--limit", 30)
    lab.server.requests.clear()
    with serving(*HOSTED, "--template", "paper", "--max-cost", 0) as served:
        assert "1003" in text_of(served.ask(sum_of(3)))
    assert not lab.server.requests


def test_what_cannot_be_honoured_is_refused_in_openais_format_before_anything_is_bought(lab):
    user, image = {"role": "user", "content": sum_of(1)}, {"type": "image_url", "image_url": {"url": "data:,"}}
    refused = [
        ("n", {"n": 2}),
        ("logprobs", {"logprobs": True}),
        ("tools", {"tools": [{"type": "function", "function": {"name": "add"}}]}),
        ("response_format", {"response_format": {"type": "json_object"}}),
        ("presence_penalty", {"presence_penalty": 0.5}),
        ("min_p", {"min_p": 0.1}),
        ("top_k", {"temperature": 1, "top_k": 5}),
        ("do_sample", {"temperature": 1, "do_sample": False}),
        ("continue_final_message", {"continue_final_message": True}),
        ("max_tokens", {"max_tokens": 0}),
        ("temperature", {"temperature": "hot"}),
        ("top_p", {"temperature": 1, "top_p": 0.5}),
        ("stop[0]", {"stop": 7}),
        ("messages", {"messages": []}),
        ("messages", {"messages": [{"role": "user", "content": " "}]}),
        ("messages", {"messages": [user, {"role": "assistant", "content": "It is"}]}),
        ("messages[1].role", {"messages": [user, {"role": "tool", "content": "7"}]}),
        ("messages[0].content[0].type", {"messages": [{"role": "user", "content": [image]}]}),
    ]
    with serving(*HOSTED) as served:
        for param, body in refused:
            fault = served.refusal(sum_of(1), extra_body=body, stream=True)
            assert (fault.status_code, fault.type, fault.param) == (400, "invalid_request_error", param)
        for body in ("{", "[]", b"\xff", "[" * 100_000, body_of("\ud800")):
            assert served.post(body) == (400, "invalid_json")
        assert served.post("{}", "/v1/completions") == (404, "unknown_url")

        large = (413, "request_too_large")
        assert served.post(body_of("x" * 100_001)) == served.post(None, Content_Length=str(10**12)) == large
        assert served.post(b" " * 2**23, Connection="close") == served.post(iter([b" " * 2**16] * 17)) == large

        body = body_of(sum_of(1))
        assert served.post(body, Content_Type="text/plain") == (415, "unsupported_media_type")
        for headers in ({"Origin": "http://page.test"}, {"Origin": "null"}, {"Host": "page.test"}, {"Host": "["}):
            assert served.post(body, **headers) == (403, "key_needed")
        assert not lab.server.requests and not count("trace")

        assert served.post(body, Host=f"localhost:{served.port}") == (200, None)
        assert served.ask(sum_of(1), n=1, frequency_penalty=0.0, tools=[], user="me", stop=None, top_p=0.9).choices


def test_the_cost_cap_holds_under_concurrent_requests_and_what_is_stored_is_still_served(lab):
    def outcome(number):
        try:
            return served.ask(sum_of(number)).thinkfirst["cost_usd"]
        except openai.RateLimitError as fault:
            assert (fault.code, fault.response.headers["x-should-retry"]) == ("insufficient_quota", "false")
            return 0

    with serving(*HOSTED, "--max-cost", 0.02) as served, ThreadPoolExecutor(20) as pool:
        costs = list(pool.map(outcome, range(20)))
        assert 0.01 < sum(costs) <= 0.02 and len(lab.plan_calls) == sum(map(bool, costs)) == count("trace")
        assert list(pool.map(outcome, range(20))) == costs and len(lab.plan_calls) == count("trace")


def test_a_failed_call_is_a_stored_error_and_the_server_outlasts_an_outage(lab):
    with serving(*HOSTED) as served:
        lab.server.respond = lambda body: Fault.OVERLOADED
        assert {served.refusal(sum_of(number)).status_code for number in range(12)} == {502}
        assert sql("select status, count(*) from trace group by status") == [("error", 12)]
        lab.server.respond = lambda body: error(400, "prompt is too long")
        assert served.refusal(sum_of(0)).code == "context_length_exceeded"
        lab.server.respond = answer
        assert trace_of(served.ask(sum_of(0)))["status"] == "ungraded"
        lab.server.respond = lambda body: Fault.NO_CREDIT
        assert served.refusal(sum_of(1)).status_code == 503 and "out of credit" in served.process.output
        assert served.ask(sum_of(0)).choices
        lab.server.respond = answer
        assert served.ask(sum_of(1)).choices


def test_a_temperature_that_the_provider_refuses_fails_that_request_alone(lab):
    too_hot = error(400, "temperature: range: 0..1")
    lab.server.respond = lambda body: too_hot if body["temperature"] > 1 else answer(body)
    with serving(*HOSTED) as served:
        fault = served.refusal(sum_of(1), temperature=1.5)
        assert (fault.status_code, fault.param) == (400, "temperature")
        assert "1002" in text_of(served.ask(sum_of(2), temperature=1))


def test_a_request_that_is_not_to_be_stored_leaves_no_text_and_counts_against_the_cap(lab):
    with serving(*HOSTED, "--max-cost", 0.01) as served:
        reply = served.ask(sum_of(987654), store=False)
        assert "988654" in text_of(reply) and reply.thinkfirst["trace_id"] is None
        with pytest.raises(openai.RateLimitError):
            for _ in range(5):
                served.ask(sum_of(987654), store=False)
        assert "987654" not in served.process.output
        assert not any(b"987654" in file.read_bytes() for file in Path().iterdir() if file.is_file())
    assert count("generation") == count("trace") == count("problem") == 0


def test_the_requests_of_lm_eval_are_served_by_models_that_take_no_temperature(lab):
    lab.configure(f"[models.served]\nmodel = 'openai:mock@{lab.server.url}/v1'\ndiffusion = 'inception'")
    sent = {"temperature": 0, "seed": 1234, "max_tokens": 256, "stop": ["Question:"], "top_p": 0.95}
    idle = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0, "do_sample": False}
    with serving("--executor", "served,sonnet-5", "--planner", "none") as served:
        for model in served.client.models.list():
            assert served.ask(sum_of(2), model.id, **sent, extra_body=idle).choices
            assert served.refusal(sum_of(2), model.id, temperature=0.5).status_code == 400
    assert len(lab.server.requests) == 2 and not any("temperature" in body for body in lab.server.requests)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_neither_a_full_queue_nor_a_hang_up_nor_a_signal_loses_what_is_under_way(lab, number):
    go = hold_plans(lab)
    with serving(*HOSTED, "--max-queue", 2) as served, ThreadPoolExecutor(1) as pool:
        with closing(served.send(body_of(sum_of(1)))):
            patient = pool.submit(served.ask, sum_of(2))
            wait_until(lambda: len(lab.plan_calls) == 2)
        full = served.refusal(sum_of(3))
        assert (full.status_code, full.code, full.response.headers["retry-after"]) == (429, "queue_full", "1")
        served.process.send_signal(number)
        wait_until(lambda: not listens(served.port))
        go.set()
        assert "1002" in text_of(patient.result())
        assert served.process.wait() == 0
        assert "Spent now" in served.process.output and "Traceback" not in served.process.output
    assert sorted(map(number_in, lab.solve_calls)) == [1, 2] and count("trace") == 2


def test_a_plan_that_arrives_after_the_server_gave_its_request_up_is_still_stored(lab):
    go = hold_plans(lab)
    with serving(*HOSTED) as served, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(served.refusal, sum_of(1))
        wait_until(lambda: lab.plan_calls)
        served.process.send_signal(signal.SIGTERM)
        assert waiting.result().code == "server_stopping"
        go.set()
        assert served.process.wait() == 0
    assert sql("select role from generation") == [("plan",)]


def test_a_users_graph_is_served_with_no_key_for_a_planner_that_it_does_not_call(lab, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    Path("own.py").write_text(
        "async def solve(problem, tools):\n    return await tools.execute(f'Divide: {1 / problem.count(\"2\")}')\n"
    )
    with serving(*HOSTED, "--graph", "own.py:solve") as served:
        assert served.ask(sum_of(2)).thinkfirst["plan"] == "Divide: 1.0"
        fault = served.refusal(sum_of(3))
        assert fault.status_code == 502 and "own.py" in fault.message


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_with_a_key_every_route_needs_it(lab, monkeypatch):
    monkeypatch.setenv("THINKFIRST_API_KEY", "sesame")
    with serving(*HOSTED, "--json", key="wrong") as served:
        with pytest.raises(openai.AuthenticationError):
            served.client.models.list()
        assert served.refusal(sum_of(1)).status_code == served.post(body_of(sum_of(1)))[0] == 401
        assert not lab.server.requests
        assert served.post(body_of(sum_of(1)), Authorization="Bearer sesame", Host="proxy.test") == (200, None)
        assert "sesame" not in served.process.output


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.test"])
def test_it_does_not_start_beyond_loopback_without_a_key(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    result = thinkfirst("serve", "--executor", "mini", "--host", host, "--api-key", " ")
    assert (result.status, len(result.err.splitlines())) == (2, 1) and "THINKFIRST_API_KEY" in result.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--planner", "reference"), "no plans for new problems"),
        (("--planner", "file:plans.jsonl"), "no plans for new problems"),
        (("--planner", "sonnet", "--corrupt", "redact-answer"), "needs a benchmark"),
        (("--planner", "sonnet", "--corrupt", "mismatched"), "needs a benchmark"),
        (("--planner", "sonnet"), "ANTHROPIC_API_KEY"),
        (("--planner", "none", "--graph", "missing.py:solve"), "missing.py"),
    ],
)
def test_a_condition_that_could_answer_nothing_is_refused_at_the_start(lab, monkeypatch, flags, cause):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    result = thinkfirst("serve", "--port", 0, "--executor", "solver", *flags)
    assert (result.status, cause in result.err, Path("thinkfirst.db").exists()) == (2, True, False), result.err


def test_a_port_in_use_and_a_missing_extra_are_one_line_each(lab, monkeypatch):
    taken = thinkfirst("serve", *HOSTED, "--port", lab.server.origin.rpartition(":")[2])
    assert (taken.status, len(taken.err.splitlines())) == (2, 1) and "Cannot listen" in taken.err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    missing = thinkfirst("serve", *HOSTED)
    assert (missing.status, len(missing.err.splitlines())) == (2, 1) and 'pip install ".[serve]"' in missing.err
