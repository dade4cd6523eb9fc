"""A whole experiment on loopback: `sonnet` and `haiku` plan, and the preset `solver` executes, with no weights.

The solver is right when its plan names the problem's number. Otherwise it is right on even numbers alone.
"""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from store.settings import FLAGS
from tests.support.commands import TINY, thinkfirst
from tests.support.servers import message_text

# The tuned path on the smallest LLaDA-format checkpoint, with short prompts.
DIFFUSION = ("--executor", TINY / "llada", "--gen-length", 16, "--block-length", 8, "--template", "mini")


def number_in(body):
    return int(re.search(r"What is (\d+) \+ 1000", message_text(body))[1])


def is_plan(body):
    return body["model"] != "mock"


def answer(body):
    number, text = number_in(body), message_text(body)
    if is_plan(body):
        if "control plans" in text:
            return "Take one from the other."
        return f"Start from {number} and add a thousand, says {body['model']} in {body['max_tokens']} tokens."
    right = f"Start from {number} " in text or number % 2 == 0
    return f"<answer>\\boxed{{{number + 1000 if right else 7}}}</answer>"


def write_problems(count, path="sums.jsonl"):
    rows = [{"id": f"p{n}", "question": f"What is {n} + 1000?", "answer": n + 1000} for n in range(count)]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


class Lab:
    def __init__(self, server):
        self.server = server
        server.respond = answer
        self.configure()
        write_problems(30)

    def configure(self, extra="", retries=0):
        quick = f"retries = {retries}\nretry_wait_s = 0.001\ntimeout_s = 20\n"
        Path("thinkfirst.toml").write_text(
            f'[models.solver]\nmodel = "openai:mock@{self.server.url}/v1"\n{quick}'
            f"[models.haiku]\n{quick}[models.sonnet]\n{quick}{extra}"
        )

    @property
    def plan_calls(self):
        return [body for body in self.server.requests if is_plan(body)]

    @property
    def solve_calls(self):
        return [body for body in self.server.requests if not is_plan(body)]

    def arguments(self, *more):
        """A later flag replaces an earlier one, where the command line would take both."""
        given = ["eval", "--data", "sums.jsonl", "--executor", "solver", "--planner", "sonnet", "--json", *more]
        axes = {"--benchmark", *(row.flag for row in FLAGS.values() if row.kind != "switch")}
        replaced = [at for at, flag in enumerate(given) if flag in axes and flag in given[at + 1 :]]
        return tuple(each for at, each in enumerate(given) if at not in replaced and at - 1 not in replaced)

    def eval(self, *more, status=0):
        result = thinkfirst(*self.arguments(*more))
        assert result.status == status, result.err
        return result

    def new_calls(self, *more):
        """How many plans and completions one more eval asks for."""
        self.server.requests.clear()
        self.eval(*more)
        return len(self.plan_calls), len(self.solve_calls)


def traces(run, db="thinkfirst.db"):
    """A run's traces, by problem id."""
    found = thinkfirst("traces", "--run", run, "--db", db, "--json").json
    assert len({trace["problem_id"] for trace in found}) == len(found)
    return {trace["problem_id"]: trace for trace in found}


def texts(run, db="thinkfirst.db"):
    keys = ("plan", "plan_shown", "prompt", "completion", "answer", "correct", "status")
    return {label: [trace[key] for key in keys] for label, trace in traces(run, db).items()}


def sql(query, db="thinkfirst.db"):
    with closing(sqlite3.connect(db, timeout=30)) as connection:
        return connection.execute(query).fetchall()
