"""Families of tests."""

from collections.abc import Sequence


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given. Valid whatever the dependence between the tests.

    >>> holm([0.01, 0.04])
    [0.02, 0.04]
    """
    from statsmodels.stats.multitest import multipletests  # brings pandas, which one comparison never needs

    return [float(p) for p in multipletests(p_values, method="holm")[1]] if len(p_values) else []
