"""From a file's bytes to its text."""

import codecs
import logging
import re
from pathlib import Path

from store import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, with which it starts
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def decode(data: bytes, path: Path) -> str:
    r"""The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with `\n` for every kind of line end."""
    declared = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_utf16(data)
    try:
        text = data.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(declared or "utf-8", "replace").count("\n") + 1
        western = None if declared else _as_windows_1252(data)
        if western is None:
            raise InputError(
                f"{path}, line {line}: these bytes are not {(declared or 'utf-8').upper()} text. The file is damaged, "
                "cut short, or in another or a mixed encoding; save it again as UTF-8."
            ) from None
        text = western
        logging.getLogger(__name__).warning(
            "%s is not UTF-8, so it was read as Windows-1252. If %r on line %d looks wrong, save it as UTF-8.",
            path,
            text[max(error.start - 12, 0) : error.start + 12],
            line,
        )
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line} has a NUL byte: this is not a text file, or it is damaged.")
    # Files that were joined with `cat` have a byte-order mark at each seam; Ctrl-Z ends a file from DOS tools.
    return re.sub(r"\r\r?\n|\r", "\n", text).replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")


def _unmarked_utf16(data: bytes) -> str | None:
    """A header is mostly ASCII, which in UTF-16 leaves every other byte zero."""
    even, odd = data[0:200:2].count(0), data[1:200:2].count(0)
    if max(even, odd) <= min(len(data), 200) // 8 or min(even, odd) * 4 > max(even, odd):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _as_windows_1252(data: bytes) -> str | None:
    """None where that reading would garble: part is UTF-8, or whole words are non-ASCII, as in another script."""
    if re.search(rb"[\xc0-\xff]{5}|[\x80-\xff]{8}", data) or not data.decode("utf-8", "ignore").isascii():
        return None
    try:
        return data.decode("cp1252")
    except UnicodeDecodeError:
        return None
