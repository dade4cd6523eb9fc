"""What defines a built-in benchmark, and how its files are downloaded once and checked."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from agents.data.instructions import instruction_for
from agents.data.problems import Columns
from agents.data.tables import Table, read_table
from store import InputError
from store.location import cache_folder
from store.records import Problem

TIMEOUT_S = 30.0  # to connect, and between bytes

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Download:
    """One file at a pinned revision."""

    url: str
    sha256: str | None
    fallback: "Download | None" = None  # the same problems from another host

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
    read: Callable[[Table, Columns], Iterable[Problem]]  # of one file: the publisher's, or the user's copy
    downloads: tuple[Download, ...] = ()
    generate: Callable[[], Iterable[Problem]] | None = None  # in place of downloads
    sampled_first: Callable[[Problem], bool] = lambda _: False  # the subset that published figures use
    split: Callable[[Table], Table] = lambda table: table  # the rows to evaluate, where a file holds several splits

    @property
    def instruction(self) -> str:
        """What the executor is told before each problem."""
        return instruction_for(self.grader)

    def is_cached(self) -> bool:
        """Whether it can be loaded with no download."""
        return all(cached_file(self.name, download) for download in self.downloads)


def cached_file(benchmark: str, download: Download) -> Path | None:
    """The file in the cache, if it is there and whole."""
    for source in download.sources():
        path = _cache_path(benchmark, source)
        try:
            with path.open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            continue
        if source.sha256 is None or found == source.sha256:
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
    return cache_folder() / "benchmarks" / benchmark / f"{revision}-{Path(urlsplit(source.url).path).name}"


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
