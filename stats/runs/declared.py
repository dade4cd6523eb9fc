"""Which comparisons are primary: declared in an experiment file before they had results. All others are exploratory."""

from collections.abc import Callable
from dataclasses import dataclass

from stats import wording
from stats.method import Method, holm
from stats.runs.joining import Reader
from stats.runs.pairing import Arm, arms_of
from store import InputError, queries
from store.declarations import Declaration, DeclaredPair, declarations_in

OWN_RECORD = (
    "The date of a declaration is this database's own record. It cannot show that nobody had seen results elsewhere."
)


@dataclass(frozen=True, slots=True)
class Standing:
    """Whether a comparison is primary or exploratory, and why."""

    sentence: str = "Exploratory: no experiment file declared this comparison."
    declared: bool = False  # it was declared, even if too late to be primary
    p_holm: float | None = None  # set if it is primary: its p after Holm's adjustment within its declaration

    @property
    def primary(self) -> bool:
        """Whether it was declared in time."""
        return self.p_holm is not None


class Declared:
    """The declared comparisons of a database. `p_of` tests a treatment against a baseline."""

    def __init__(self, reader: Reader, method: Method, p_of: Callable[[Arm, Arm], float]) -> None:
        self._reader, self._p_of = reader, p_of
        self._usual_test = reader.grader == "default" and not reader.partial and method.mcnemar == "exact"
        self._standings: dict[frozenset[str], Standing] = {}
        self.declarations = declarations_in(run.provenance for run in reader.runs)
        self.pairs: list[tuple[Arm, Arm]] = []  # each treatment and its baseline, where both are stored
        self._arms = {arm.key: arm for arm in arms_of(reader.runs)} if self.declarations else {}
        for declaration in self.declarations:
            self._judge(declaration)

    def standing(self, one: Arm, other: Arm) -> Standing:
        """The standing of a comparison, in either direction. Some of an arm's seeds do not stand for the arm."""
        if not self.declarations or any(self._arms[arm.key].ids != arm.ids for arm in (one, other)):
            return Standing()
        return self._standings.get(frozenset((one.key, other.key)), Standing())

    def _judge(self, declaration: Declaration) -> None:
        """Give a standing to each of its comparisons that no earlier declaration has.

        A comparison that has no result, or came too late, still counts in the adjustment, with a p of 1.
        """
        p_values: dict[DeclaredPair, float] = {}
        for pair in declaration.pairs:
            sides = frozenset((pair.treatment, pair.baseline))
            if sides in self._standings or not sides <= self._arms.keys():
                continue
            arms = self._arms[pair.treatment], self._arms[pair.baseline]
            try:
                p = self._p_of(*arms)
            except InputError:  # they share no graded problem yet
                continue
            self.pairs.append(arms)
            if reason := self._why_exploratory(arms, pair, declaration):
                self._standings[sides] = Standing(f"Exploratory: {reason}.", declared=True)
            else:
                p_values[pair] = p
        adjusted = holm([p_values.get(pair, 1.0) for pair in declaration.pairs])
        for pair, p_holm in zip(declaration.pairs, adjusted, strict=True):
            if pair in p_values:
                sentence = self._primary_sentence(pair, declaration)
                self._standings[frozenset((pair.treatment, pair.baseline))] = Standing(sentence, True, p_holm)

    def _why_exploratory(self, arms: tuple[Arm, Arm], pair: DeclaredPair, declaration: Declaration) -> str | None:
        """A deleted run leaves its calls, so it is their dates that say whether results came first."""
        if not self._usual_test:
            return "it was declared for the default grader and test, and this is another"
        if pair.late:
            return "it was declared after it had results, in the export that these runs repeat"
        first, second = (
            queries.solved_before(self._reader.connection, arm.ids, declaration.declared_at) for arm in arms
        )
        if seen := len(first & second):
            return f"it was declared after both sides had solved {wording.count(seen, 'problem')}"
        return None

    def _primary_sentence(self, pair: DeclaredPair, declaration: Declaration) -> str:
        size = wording.count(len(declaration.pairs), "comparison")
        sentence = f"Primary: declared on {declaration.declared_at[:10]}, before its results, in a family of {size}."
        arms = self._arms[pair.treatment], self._arms[pair.baseline]
        runs = [run for arm in arms for run in arm.runs]
        # Another experiment may have lengthened one side alone, which adds no problem to this comparison.
        problems = min(max(queries.selected_count(self._reader.connection, id_) for id_ in arm.ids) for arm in arms)
        grew = problems > pair.problems or len(runs) != pair.runs
        if grew:
            sentence += (
                f" It was to have {pair.problems:,} problems in {pair.runs} runs, and has {problems:,} in "
                f"{len(runs)}. If its results led to that change, its p is too small."
            )
        if len(self.declarations) > 1:
            sentence += f" The database has {len(self.declarations)} such families, and each is adjusted alone."
        return sentence
