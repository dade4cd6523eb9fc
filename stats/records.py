"""Results as JSON values: fractions, never percent; null for 0/0; "inf" for infinity."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from stats.intervals import Share
from stats.lift import Lift

_P_KEYS = {"exact": "p_exact", "mid-p": "p_mid", "asymptotic": "p_asymptotic", "corrected": "p_asymptotic_cc"}


def lift_record(lift: Lift) -> dict[str, Any]:
    """Return a lift as JSON. The keys that need right-or-wrong scores are null for fractional ones."""
    flips = lift.flips
    record = {
        "n": lift.n,
        **{cell: flips and getattr(flips.table, cell) for cell in ("both_right", "fixed", "broken", "both_wrong")},
        "changed": lift.changed,
        "confidence": lift.method.confidence,
        "treatment_accuracy": lift.treatment.value,
        "treatment_ci": lift.treatment.ci,
        "treatment_wilson_ci": flips and lift.treatment.ci,
        "baseline_accuracy": lift.baseline.value,
        "baseline_ci": lift.baseline.ci,
        "baseline_wilson_ci": flips and lift.baseline.ci,
        "difference": lift.difference,
        "tango_ci": flips and lift.ci,
        "bootstrap_ci": lift.bootstrap_ci,
        "test": lift.test,
        "p": lift.p,
        **{key: flips and flips.p_values[variant] for variant, key in _P_KEYS.items()},
        "rescue_rate": flips and flips.rescue.value,
        "rescue_wilson_ci": flips and flips.rescue.ci,
        "retention_rate": flips and flips.retention.value,
        "retention_wilson_ci": flips and flips.retention.ci,
        "fix_break_ratio": flips and flips.table.fix_break_ratio,
        "fix_break_ci": flips and flips.fix_break_ci,
        "error_reduction": lift.error_reduction,
        "error_reduction_ci": lift.error_reduction_ci,
        "equivalence": lift.equivalence,
        "verdict": lift.verdict,
        "sentence": lift.sentence,
        "warnings": lift.warnings,
    }
    return {key: plain_record(value) for key, value in record.items()}


def plain_record(value: object) -> Any:
    """Return any result as JSON: its fields, then its verdict, sentence and warnings where it has them."""
    if isinstance(value, Lift):
        return lift_record(value)
    if isinstance(value, Share):
        return {"value": value.value, "total": value.total, "n": value.n, "ci": plain_record(value.ci)}
    if is_dataclass(value):
        derived = [name for name in ("verdict", "sentence", "warnings") if hasattr(value, name)]
        names = [field.name for field in fields(value)] + derived
        return {name: plain_record(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: plain_record(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_record(item) for item in value]
    if isinstance(value, float) and math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return value


def without_estimates(record: Any) -> Any:
    """A record with null for every estimate and interval. Counts and settings stay."""
    if isinstance(record, float) or record in ("inf", "-inf"):
        return None
    if isinstance(record, list):
        items = [without_estimates(item) for item in record]
        is_interval = bool(items) and all(item is None for item in items)
        return None if is_interval else items
    if isinstance(record, dict):
        settings = ("confidence", "margin")
        return {key: item if key in settings else without_estimates(item) for key, item in record.items()}
    return record


def without_verdicts(record: Any, sentence: str) -> Any:
    """A record in which every verdict, however deep, is inconclusive, and every sentence is this one."""
    if isinstance(record, list):
        return [without_verdicts(item, sentence) for item in record]
    if isinstance(record, dict):
        replaced = {"verdict": "inconclusive", "sentence": sentence, "equivalent": False}
        return {key: replaced.get(key, without_verdicts(item, sentence)) for key, item in record.items()}
    return record
