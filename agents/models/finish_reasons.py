"""What a finish reason means: the word by which a server, or a file of results, says why a text stopped."""

import re
from typing import Literal

# The words of providers and of people's own scripts, in lower case and without punctuation.
_ENDED = re.compile(r"stop(?:ped|sequence|string|token)?|end(?:ed|turn)?|eos(?:token)?|completed?|finished|done")
_CUT = re.compile(r"(?:model|max)?length|max(?:output|new)?tokens|limit|truncated|modelcontextwindowexceeded")


def read_finish_reason(reason: object) -> Literal["end", "length"] | None:
    """Return "end" if the model finished, "length" if a limit cut it off, and None for any other reason."""
    word = re.sub(r"[\W_]+", "", str(reason)).lower()
    if _ENDED.fullmatch(word):
        return "end"
    if _CUT.fullmatch(word):
        return "length"
    return None
