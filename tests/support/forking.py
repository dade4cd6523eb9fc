"""Runs the command line in a process of its own that can be killed, without paying for the imports each time."""

import multiprocessing
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.support.commands import ROOT

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def _main(arguments, folder, environment, log):
    import cli

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["thinkfirst", *arguments]
    sys.stdout = sys.stderr = Path(log).open("w", buffering=1)  # noqa: SIM115 - open until the process ends
    sys.exit(cli.main())


class Forked:
    def __init__(self, process, log):
        self._process, self._log = process, log
        self.kill = process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join(180)
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    @property
    def output(self):
        return Path(self._log).read_text()


@contextmanager
def fork(*arguments):
    handle, log = tempfile.mkstemp(".log", dir=".")
    os.close(handle)
    log = os.path.realpath(log)
    process = _CONTEXT.Process(target=_main, args=(list(map(str, arguments)), Path.cwd(), dict(os.environ), log))
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):  # the fork server preloads before it has our sys.path
        process.start()
    try:
        yield Forked(process, log)
    finally:
        process.kill()
        process.join()
