"""One machine's share of an experiment."""

import re
from dataclasses import dataclass, replace
from typing import Self

from agents.experiments.trials import Trial
from store import InputError


@dataclass(frozen=True, slots=True)
class Shard:
    """Every `of`-th problem of each run, from the `number`-th on. So a larger limit moves no problem to another."""

    number: int
    of: int

    @classmethod
    def parse(cls, text: object) -> Self:
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--shard must be I/N with I from 1 to N, as in 1/8 to 8/8, not {text!r:.40}.")
        return cls(int(match[1]), int(match[2]))

    def share(self, trial: Trial) -> Trial:
        """Cut a trial that was resolved whole, so that its identity and its mismatched plans are the whole run's."""
        if trial.stop_rule:
            raise InputError(
                f"{trial.run.name} was part of a sequential test, which shards cannot repeat. Leave out --shard."
            )
        return replace(trial, problems=trial.problems[self.number - 1 :: self.of], shard_of=trial.problems)
