"""Checking, before a run, that its executor can take its shots and the form of its prompts."""

from collections.abc import Iterable

from agents.experiments.spec import Point
from agents.graph.condition import LiveCondition
from agents.models.hosted.model import HostedModel
from agents.models.local.model import DiffusionGemmaModel
from agents.models.protocol import TextModel, Tokenizing, UnavailableError
from store import InputError
from store.errors import unknown
from store.records import Problem

_FORMS = ("turns", "text")
_PROBLEMS_CHECKED = 20  # the longest in characters, among which is nearly always the longest in tokens


def check_framing(point: Point, executor: TextModel) -> None:
    """Refuse a form of prompt that the executor cannot take."""
    if point.shots_as not in (None, *_FORMS):
        raise unknown("form of shots", point.shots_as, _FORMS)
    if not point.no_chat_template:
        return
    if point.shots_as == "turns":
        raise InputError("Plain text has no turns. With --no-chat-template, leave out --shots-as.")
    if isinstance(executor, DiffusionGemmaModel) or (isinstance(executor, HostedModel) and executor.api != "openai"):
        raise InputError(f"{executor.name} takes only chats. Leave out --no-chat-template.")


def check_shots_fit(condition: LiveCondition, problems: Iterable[Problem]) -> None:
    """Refuse shots that leave no room for the longest problem, a plan of the whole budget, and the reply."""
    executor = condition.executor
    check = executor.check_fits if isinstance(executor, HostedModel) else executor.check_request
    longest = sorted(problems, key=lambda problem: len(problem.text))[-_PROBLEMS_CHECKED:]
    try:
        plan = _longest_plan(condition)
        for problem in reversed(longest):
            check(condition.request(problem, plan))
    except UnavailableError:
        return  # it is reported where the models are checked
    except InputError as error:
        raise InputError(f"--shots {len(condition.framing.shots)} is too many. {error}") from None


def _longest_plan(condition: LiveCondition) -> str | None:
    if condition.planning.planner is None:
        return None
    budget = condition.planning.record()["budget"] or 0
    filler = "a " * budget
    if isinstance(condition.executor, Tokenizing):
        return condition.executor.decode(condition.executor.encode(filler)[:budget])
    return filler
