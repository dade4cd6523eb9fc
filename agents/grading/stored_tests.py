"""Tests that are too large for the database. They are kept in the cache, and a problem holds only their hashes.

A file is a JSON list of inputs and outputs, either plain or packed as LiveCodeBench packs it: a pickle of that one
string, compressed with zlib. A pickle can run code, so the string is cut out of it and nothing is unpickled.
"""

import hashlib
import io
import json
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from agents.grading.verdict import GraderFault
from store import InputError
from store.location import cache_folder

MAX_UNPACKED_BYTES = 2**29  # of one problem's tests
MAX_TEST_LENGTH = 2**26  # characters, of one test

_CHUNK = 2**20
# All that a pickle of one string has before it: the protocol, perhaps a frame, and the length in 1, 4 or 8 bytes.
_BEFORE_STRING = re.compile(rb"\x80[\x02-\x05](?:\x95.{8})?(?:\x8c(.)|X(.{4})|\x8d(.{8}))", re.DOTALL)
_AFTER_STRING = re.compile(rb"(?:\x95.{8})?(?:\x94|q.)?\.", re.DOTALL)
_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")
_END_OF_LIST = re.compile(r"\s*(?:\[\s*)?\]\s*")


class Case(NamedTuple):
    """One test: an input, and the output that is expected for it."""

    input: str
    output: str


def store_tests(content: bytes) -> str | None:
    """Keep these tests, and return their hash, or None if there are none. Raises `ValueError` if they are damaged."""
    name = hashlib.sha256(content).hexdigest()
    if _is_whole(name):
        return name
    path = _path(name)
    try:
        if not sum(1 for _ in _cases(io.BytesIO(content))):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # another process sees all of it or nothing
            draft = Path(folder, name)
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise InputError(
            f"The tests cannot be written to {path.parent}: {error.strerror}. Set THINKFIRST_CACHE to another folder."
        ) from None
    return name


def check_stored(name: str) -> None:
    """Raise `GraderFault` unless the cache has these tests."""
    if not _is_whole(name):
        raise GraderFault(
            f"The problem's tests are not in {_path('')}. To put them there, run `thinkfirst eval --benchmark "
            "livecodebench --dry-run` with the run's --data file."
        )


def stored_cases(name: str) -> Iterator[Case]:
    """The tests with this hash, read one at a time."""
    try:
        with _path(name).open("rb") as file:
            yield from _cases(file)
    except (OSError, ValueError) as error:
        raise GraderFault(f"The tests in {_path(name)} cannot be read: {error}.") from None


def _path(name: str) -> Path:
    return cache_folder() / "tests" / name


def _is_whole(name: str) -> bool:
    if not re.fullmatch("[0-9a-f]{64}", name):  # it may come from someone else's export
        return False
    try:
        with _path(name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == name
    except OSError:
        return False


def _cases(file: IO[bytes]) -> Iterator[Case]:
    is_plain = file.read(1) == b"["
    file.seek(0)
    if is_plain:
        yield from _parse(file)
        return
    with tempfile.TemporaryFile() as unpacked:
        _decompress(file, unpacked)
        _cut_to_string(unpacked)
        yield from _parse(unpacked)


def _decompress(packed: IO[bytes], unpacked: IO[bytes]) -> None:
    stream = zlib.decompressobj()
    while not stream.eof:
        chunk = stream.unconsumed_tail or packed.read(_CHUNK)
        try:
            written = unpacked.write(stream.decompress(chunk, _CHUNK))
        except zlib.error:
            raise ValueError("they are neither a JSON list nor compressed with zlib") from None
        if not chunk and not written:
            raise ValueError("they are cut short")
        if unpacked.tell() > MAX_UNPACKED_BYTES:
            raise ValueError(f"they unpack to more than {MAX_UNPACKED_BYTES >> 20} MiB")


def _cut_to_string(pickled: IO[bytes]) -> None:
    """Leave the file at the start of its one string, with nothing after that string."""
    size = pickled.tell()
    pickled.seek(0)
    if opening := _BEFORE_STRING.match(pickled.read(32)):
        end = opening.end() + int.from_bytes(opening[1] or opening[2] or opening[3], "little")
        pickled.seek(min(end, size))
        if _AFTER_STRING.fullmatch(pickled.read(32)):
            pickled.truncate(end)
            pickled.seek(opening.end())
            return
    raise ValueError("they are a pickle of something other than one string, which could run code")


def _parse(file: IO[bytes]) -> Iterator[Case]:
    """The items of a JSON list, with about one of them in memory at a time."""
    decoder, text, position = json.JSONDecoder(), "", 0
    with io.TextIOWrapper(file, encoding="utf-8") as reader:
        while True:
            gap = _BEFORE_ITEM.match(text, position)
            try:
                item, position = decoder.raw_decode(text, gap.end() if gap else len(text))
            except (json.JSONDecodeError, RecursionError):  # most often, the rest of the item is yet to be read
                text, position = text[position:], 0
                if len(text) >= MAX_TEST_LENGTH:
                    raise ValueError(f"one is not valid JSON, or is longer than {MAX_TEST_LENGTH >> 20} MiB") from None
                more = reader.read(min(max(len(text), 4 * _CHUNK), MAX_TEST_LENGTH - len(text)))
                if not more:
                    break
                text += more
                continue
            match item:
                case {"input": str(given), "output": str(expected)}:
                    yield Case(given, expected)
                case _:
                    raise ValueError("one lacks the text of its 'input' or its 'output'")
    if not _END_OF_LIST.fullmatch(text):
        raise ValueError("they are not a valid JSON list")
