"""Warnings that every call of a run would otherwise repeat."""

import logging

_log = logging.getLogger(__name__)


class Notices:
    """Logs each distinct warning once. Its owner lasts for one command, so the next command warns again."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            _log.warning("%s", message)
