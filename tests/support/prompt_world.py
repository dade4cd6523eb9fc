"""Loopback models for ``optimize``: `haiku` plans, `sonnet` reflects, and the preset `solver` solves.

The solver is always right under a prompt that holds CAREFUL, and under one that holds TELLING, whose plans state the
answer. Under any other it is right by luck, on half the problems, and each prompt has its own luck.
"""

import json
import random
import re
from pathlib import Path

from store.keys import digest
from tests.support.commands import thinkfirst
from tests.support.servers import message_text

CAREFUL = "Remind the solver to carry."
TELLING = "Tell the solver the answer."
TRAIN = range(100, 130)
VALIDATION = range(200, 210)
TEST = range(300, 312)


def numbers_in(body):
    return [int(number) for number in re.findall(r"What is (\d+) \+ 1000", message_text(body))]


def role_of(body):
    if body["model"] == "mock":
        return "solver"
    return "planner" if "haiku" in body["model"] else "reflector"


class World:
    FLAGS = ("--data", "world.jsonl", "--executor", "solver", "--planner", "haiku")

    def __init__(self, server, test=TEST):
        self.server = server
        server.respond = self.respond
        self.with_luck(0)
        rows = [
            {"question": f"What is {number} + 1000?", "answer": number + 1000, "split": split}
            for split, numbers in {"train": TRAIN, "validation": VALIDATION, "test": test}.items()
            for number in numbers
        ]
        Path("world.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def with_luck(self, seed):
        """Start again, with other luck."""
        self.luck = seed
        self.proposals = []  # the reflector's first replies; the last one is repeated
        self.server.requests.clear()
        self.server.exchanges.clear()
        return self

    def respond(self, body):
        if role_of(body) == "reflector":
            return self.reflect()
        number = numbers_in(body)[-1]  # any others are shots
        if role_of(body) == "planner":
            return self.plan(body["system"], number)
        plan = re.search(r"<(Add.*)>", message_text(body))
        return self.solve(plan[1] if plan else "", number)

    def reflect(self):
        turn = len(self.asked("reflector"))
        proposal = self.proposals[:turn][-1] if self.proposals else f"Wording {turn}."
        return f"Here it is.\n```\n{proposal}\n```"

    def plan(self, system, number):
        if TELLING in system:
            return f"<Add them, to get {number + 1000}.>"
        style = re.sub(r"\d", "", digest(system))  # tells prompts apart, and spells no number
        return f"<Add them. {CAREFUL if CAREFUL in system else style}>"

    def solve(self, plan, number):
        lucky = random.Random(f"{self.luck} {plan} {number}").random() < 0.5
        return self.answer(number, right=lucky or CAREFUL in plan or str(number + 1000) in plan)

    def answer(self, number, right):
        return f"<answer>\\boxed{{{number + 1000 if right else 7}}}</answer>"

    def asked(self, role):
        return [body for body in self.server.requests if role_of(body) == role]

    def optimize(self, *more, status=0):
        """A flag in `more` replaces the usual one. The usual cap allows one round."""
        usual = (*self.FLAGS, "--reflector", "sonnet", "--max-calls", 20, "--output", "best.toml")
        given = (*usual, *more)
        flags = dict(zip(given[::2], given[1::2], strict=True))
        result = thinkfirst("optimize", "--json", *(part for flag in flags.items() for part in flag))
        assert result.status == status, result.err
        return result
