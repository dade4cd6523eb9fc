"""From a file's bytes to its text."""

import logging
import re
from pathlib import Path

from store import InputError

_WESTERN = "cp1252"
# With more candidates, short Western files are taken for other scripts.
_CANDIDATES = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", _WESTERN)


def detect_encoding(data: bytes, otherwise: str) -> str:
    """The Unicode encoding that chardet finds `data` to be in, or `otherwise` if it is not Unicode."""
    import chardet

    found = chardet.detect(
        data, include_encodings=_CANDIDATES, no_match_encoding=_WESTERN, max_bytes=len(data) or 1, compat_names=False
    )["encoding"]
    return otherwise if found == _WESTERN else found or "utf-8"


def check_encoding(name: str | None) -> None:
    """Refuse a name that is not that of a text encoding."""
    try:
        "a".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"There is no encoding {name!r}. Give --encoding a name such as cp1250 or gbk.") from None


def decode(data: bytes, path: Path, encoding: str | None = None, *, otherwise: str | None = None) -> str:
    r"""A file's text, with `\n` for every kind of line end.

    Without `encoding`, a file that is not Unicode is read as `otherwise`, or as Windows-1252 with a notice.
    """
    check_encoding(encoding or otherwise)
    name = encoding or detect_encoding(data, otherwise or _WESTERN)
    try:
        text = data.decode(name)
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].count(b"\n") + 1
        raise InputError(
            f"{path}, line {line}: these bytes are not {name} text. The file is damaged, or in another encoding: "
            "name that with --encoding, or save the file as UTF-8."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line} has a NUL byte: it is damaged, not text, or needs --encoding.")
    if name == _WESTERN and not (encoding or otherwise or text.isascii()):
        _warn_of_guess(path, text)
    # Files that were joined with `cat` have a byte-order mark at each seam; Ctrl-Z ends a file from DOS tools.
    return re.sub(r"\r\r?\n|\r", "\n", text).replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")


def _warn_of_guess(path: Path, text: str) -> None:
    longest = max(re.finditer(r"[^\0-\x7f]{1,20}", text), key=lambda run: len(run[0]))  # the likeliest to be garbled
    logging.getLogger(__name__).warning(
        "%s is not UTF-8, so it was read as Windows-1252. If %r on line %d looks wrong, name the file's encoding "
        "with --encoding, such as cp1250 or gbk, or save it as UTF-8.",
        path,
        text[max(longest.start() - 12, 0) : longest.end() + 12],
        text.count("\n", 0, longest.start()) + 1,
    )
