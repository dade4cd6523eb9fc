"""What defines a built-in benchmark, and how its files are downloaded once and checked."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from agents.data.instructions import instruction_for
from agents.data.problems import Columns
from agents.data.tables import DataTable, read_table
from store import InputError
from store.location import cache_folder
from store.records import Problem
from store.splits import Split

TIMEOUT_S = 30.0  # to connect, and between bytes

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Download:
    """One file at a pinned revision."""

    url: str
    sha256: str | None
    fallback: "Download | None" = None  # the same problems from another host

    @property
    def file_name(self) -> str:
        return Path(urlsplit(self.url).path).name

    def matches(self, path: Path) -> bool:
        """Whether there is a file at `path` with this one's checksum, if that is known."""
        if not path.is_file():
            return False
        try:
            with path.open("rb") as file:
                return self.sha256 in (None, hashlib.file_digest(file, "sha256").hexdigest())
        except OSError:
            return False

    def sources(self) -> Iterator["Download"]:
        """This one, then its fallbacks."""
        yield self
        if self.fallback:
            yield from self.fallback.sources()


@dataclass(frozen=True, slots=True)
class Benchmark:
    """Where the data comes from, how a row becomes a problem, and how answers are graded."""

    name: str
    grader: str
    read: Callable[[DataTable, Columns], Iterable[Problem]]  # of one file: the publisher's, or the user's copy
    downloads: tuple[Download, ...] = ()  # of the test split
    generate: Callable[[Split], Iterable[Problem]] | None = None  # in place of downloads
    sampled_first: Callable[[Problem], bool] = lambda _: False  # the subset that published figures use
    rows_of: Callable[[DataTable, Split], DataTable] = lambda table, _: table  # where one file holds several splits
    other_splits: Mapping[Split, Download] = field(default_factory=dict)  # the publisher's train and validation files

    @property
    def instruction(self) -> str:
        """What the executor is told before each problem."""
        return instruction_for(self.grader)

    @property
    def has_train_split(self) -> bool:
        return self.generate is not None or "train" in self.other_splits

    @property
    def holds_out_validation(self) -> bool:
        """Whether the publisher has no validation split, so that a part of its train file serves as one."""
        return "train" in self.other_splits and "validation" not in self.other_splits

    @property
    def test_only_files(self) -> list[Download]:
        """The publisher's files that hold nothing but test problems."""
        return [file for file in self.downloads if file not in self.other_splits.values()]

    def files_of(self, split: Split) -> tuple[Download, ...]:
        """The publisher's files that hold a split."""
        if split == "test":
            return self.downloads
        file = self.other_splits.get(split) or self.other_splits.get("train")
        return (file,) if file else ()

    def is_cached(self, split: Split = "test") -> bool:
        """Whether a split can be loaded with no download."""
        return all(cached_file(self.name, download) for download in self.files_of(split))


def cached_file(benchmark: str, download: Download) -> Path | None:
    """The file in the cache, if it is there and whole."""
    for source in download.sources():
        if source.matches(path := _cache_path(benchmark, source)):
            return path
    return None


def file_beside(data: Path, download: Download) -> Path | None:
    """The publisher's file, if it lies under its own name in the folder of the user's `data`."""
    for source in download.sources():
        if source.matches(path := data.parent / source.file_name):
            return path
    return None


def fetch(benchmark: str, download: Download) -> Path:
    """The file, from the cache or else from its host. Only a whole, checked file ever enters the cache."""
    if path := cached_file(benchmark, download):
        return path
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)  # it would print what we report ourselves
    failures = []
    for source in download.sources():
        path = _cache_path(benchmark, source)
        log.warning("Downloading %s from %s into %s.", benchmark, source.url, path.parent)
        try:
            checksum = f"sha256:{source.sha256}" if source.sha256 else None
            downloader = pooch.HTTPDownloader(timeout=TIMEOUT_S) if checksum else _download_table
            pooch.retrieve(source.url, checksum, fname=path.name, path=path.parent, downloader=downloader)
        except (OSError, ValueError) as error:  # the errors of requests are OSErrors
            failures.append(f"{source.url} ({_cause(error)})")
        else:
            return path
    hosts = " or ".join(failures)
    raise InputError(f"{benchmark} could not be downloaded from {hosts}. Try again, or give a local copy with --data.")


def _cache_path(benchmark: str, source: Download) -> Path:
    revision = hashlib.sha256(source.url.encode()).hexdigest()[:8]
    return cache_folder() / "benchmarks" / benchmark / f"{revision}-{source.file_name}"


def _download_table(url: str, temporary: str, pool: object) -> None:
    import pooch

    pooch.HTTPDownloader(timeout=TIMEOUT_S)(url, temporary, pool)
    read_table(Path(temporary))  # where no checksum is known, this keeps out a sign-in page or half a file


def _cause(error: Exception) -> str:
    """Why a download failed, in a few words."""
    from requests import exceptions

    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    for kind, cause in (
        (exceptions.Timeout, f"no answer within {TIMEOUT_S:g} s"),
        (exceptions.SSLError, "its certificate was refused"),
        (exceptions.ChunkedEncodingError, "the download stopped part-way"),
        (exceptions.RequestException, "no connection, or it was lost"),
        (InputError, "what came is not the whole data file"),
        (ValueError, "what came does not have the expected checksum"),
    ):
        if isinstance(error, kind):
            return cause
    return f"{cache_folder()} cannot be written: {getattr(error, 'strerror', error)}; set THINKFIRST_CACHE"
