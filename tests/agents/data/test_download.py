import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from agents.data import BENCHMARKS, benchmark, cache_folder, load_dataset
from agents.data.benchmark import Download
from store import InputError

BODY = b'{"question": "What is 3 + 4?", "answer": "#### 7"}\n{"question": "And 1 + 1?", "answer": "#### 2"}\n'
SHA256 = hashlib.sha256(BODY).hexdigest()
FIRST_LINE = BODY.splitlines(keepends=True)[0]


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "silent":
            self.rfile.read()  # until the client gives up
            return
        body = {"half": FIRST_LINE, "changed": FIRST_LINE, "page": b"<html>Sign in</html>"}.get(fault, BODY)
        self.send_response(404 if fault == "missing" else 200)
        self.send_header("Content-Length", str(len(BODY if fault == "half" else body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher(monkeypatch):
    """A loopback server from which gsm8k is downloaded."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Publisher)
    server.requests, server.faults = 0, []
    server.url = f"http://127.0.0.1:{server.server_port}/test.jsonl"
    server.publish = lambda *args: monkeypatch.setitem(
        BENCHMARKS, "gsm8k", replace(BENCHMARKS["gsm8k"], downloads=(Download(server.url, *args),))
    )
    server.publish(SHA256)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def cached_files():
    return [path for path in cache_folder().rglob("*") if path.is_file()]


def test_a_benchmark_is_downloaded_once(publisher):
    assert not BENCHMARKS["gsm8k"].is_cached()
    assert load_dataset("gsm8k") == load_dataset("gsm8k")
    assert [problem.gold for problem in load_dataset("gsm8k").problems] == ["7", "2"]
    assert publisher.requests == 1 and BENCHMARKS["gsm8k"].is_cached()


@pytest.mark.parametrize(
    ("fault", "checksum", "cause"),
    [
        ("missing", SHA256, "HTTP 404"),
        ("half", SHA256, "stopped part-way"),
        ("half", None, "stopped part-way"),
        ("changed", SHA256, "checksum"),
        ("page", None, "not the whole data file"),
        ("silent", SHA256, "no answer within"),
    ],
)
def test_a_failed_or_half_finished_download_says_so_keeps_nothing_and_can_be_repeated(
    publisher, monkeypatch, fault, checksum, cause
):
    publisher.publish(checksum)
    publisher.faults.append(fault)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"gsm8k could not be.*{cause}.*--data"):
        patch.setattr(benchmark, "TIMEOUT_S", 0.2 if fault == "silent" else 30)
        load_dataset("gsm8k")
    assert cached_files() == []
    assert len(load_dataset("gsm8k").problems) == 2


def test_a_damaged_file_in_the_cache_is_downloaded_again(publisher):
    load_dataset("gsm8k")
    cached_files()[0].write_bytes(FIRST_LINE)
    assert not BENCHMARKS["gsm8k"].is_cached()
    assert len(load_dataset("gsm8k").problems) == 2


def test_the_fallback_serves_when_the_publisher_does_not(publisher):
    publisher.publish(SHA256, Download(f"{publisher.url}?copy", SHA256))
    publisher.faults.append("missing")
    assert load_dataset("gsm8k") == load_dataset("gsm8k") and publisher.requests == 2


def test_a_cache_that_cannot_be_written_names_the_setting(publisher, monkeypatch):
    Path("a-file").touch()
    monkeypatch.setenv("THINKFIRST_CACHE", "a-file/cache")
    with pytest.raises(InputError, match="THINKFIRST_CACHE"):
        load_dataset("gsm8k")


def test_a_local_copy_needs_no_request(publisher):
    Path("copy.jsonl").write_bytes(BODY)
    assert load_dataset("gsm8k", Path("copy.jsonl")).benchmark == "gsm8k" and publisher.requests == 0
