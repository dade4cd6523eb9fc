"""The command-line layer of the statistics."""

from stats.commands.command import stats

__all__ = ["stats"]
