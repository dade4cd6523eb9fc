"""The tables of ``--calibration``, ``--routing`` and ``--samples``."""

from rich.console import RenderableType

from stats.calibration import Agreement, Calibration
from stats.commands.views import filled
from stats.routing import Routing
from stats.sampling import Sampled
from stats.wording import level, percent, span
from store.commands.output import dollars


def calibration_table(result: Calibration) -> RenderableType:
    rows = [
        (f"{band.lowest:.4f} to {band.highest:.4f}", f"{share.n:,}", percent(share.value), span(share.ci, percent))
        for band in result.bands
        for share in [band.accuracy]
    ]
    return filled(("Confidence", ">n", ">Accuracy", f">{level(result.confidence)} CI"), rows)


def agreement_table(result: Agreement) -> RenderableType:
    rows = [
        (name, f"{share.n:,}", f"{share.total:,}", percent(share.value), span(share.ci, percent))
        for name, share in (("Agree", result.agreed_accuracy), ("Differ", result.differed_accuracy))
    ]
    return filled(("Answers", ">n", ">Right", ">Accuracy", f">{level(result.confidence)} CI"), rows)


def routing_table(result: Routing) -> RenderableType:
    rows = [
        (
            percent(point.share),
            percent(point.accuracy),
            span(point.accuracy_ci, percent),
            percent(point.random),
            percent(point.perfect),
            "" if point.lift_kept is None else percent(point.lift_kept),
            dollars(point.cost_usd),
        )
        for point in result.curve
    ]
    ci = f">{level(result.lift.method.confidence)} CI"
    return filled((">Planned", ">Accuracy", ci, ">Random", ">Perfect", ">Lift kept", ">Cost"), rows)


def samples_table(result: Sampled) -> RenderableType:
    rows = [
        (
            row.k,
            *(percent(row.pass_at_k), span(row.pass_at_k_ci, percent)),
            *(percent(row.majority_at_k), span(row.majority_at_k_ci, percent)),
        )
        for row in result.by_k
    ]
    ci = f">{level(result.vote.method.confidence)} CI"
    return filled((">k", ">pass@k", ci, ">majority@k", ci), rows)
