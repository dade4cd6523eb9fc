"""The folder that training writes. It appears whole, by a rename, or not at all.

Until then the work lies beside it in NAME.partial, whose checkpoints let the same command go on after a kill.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from store import InputError
from store.location import user_path

_LOCK = "training.lock"
_WHOLE = "whole"  # the last file of a checkpoint. It holds the key of the training that it belongs to.


class OutputFolder:
    """Where an adapter will be, and the folder of its unfinished work."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, user_path(name).resolve()
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise InputError(f"{name} exists already, and was left as it is. Give --output a new folder.")
        if self.path == Path.cwd().resolve() or self.path.is_mount():
            raise InputError(f"{self.path} cannot be replaced. Give --output a new folder inside it.")
        self.work = self.path.with_name(f"{self.path.name}.partial")

    @contextmanager
    def claimed(self, key: str) -> Iterator[None]:
        """Keep other commands out, and clear what a kill left half written. `key` tells one training from another."""
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            if any(self.work.iterdir()) and not (self.work / "checkpoints").is_dir():
                raise InputError(f"{self.work} is in the way, and was left as it is. Give --output another folder.")
            (self.work / "checkpoints").mkdir(exist_ok=True)
            lock = FileLock(self.work / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another command is training into {self.name}. Give --output another folder.") from None
        except OSError as error:
            raise InputError(f"Cannot write {self.work}: {error.strerror}. Give --output another folder.") from None
        with lock:
            for checkpoint in self.checkpoints.glob("checkpoint-*"):
                marker = checkpoint / _WHOLE
                if not marker.is_file():
                    shutil.rmtree(checkpoint)
                elif marker.read_text() != key:
                    raise InputError(
                        f"{self.work} holds an unfinished training with other settings or examples. Repeat its "
                        "command, delete that folder, or give --output another one."
                    )
            try:
                yield
            finally:
                if not self.steps_saved:
                    shutil.rmtree(self.work, ignore_errors=True)

    @property
    def checkpoints(self) -> Path:
        return self.work / "checkpoints"

    def mark_whole(self, step: int, key: str) -> None:
        """Say that every file of this step's checkpoint is written."""
        checkpoint = self.checkpoint(step)
        (checkpoint / "key").write_text(key)
        _flush(checkpoint)
        (checkpoint / "key").replace(checkpoint / _WHOLE)

    @property
    def steps_saved(self) -> int:
        """The step of the last whole checkpoint, or 0."""
        whole = (marker.parent.name for marker in self.checkpoints.glob(f"checkpoint-*/{_WHOLE}"))
        return max((int(name.removeprefix("checkpoint-")) for name in whole), default=0)

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"checkpoint-{step}"

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """An empty folder that becomes the output if the block ends without an error."""
        draft = self.work / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        yield draft
        _flush(draft)
        try:
            if self.path.is_dir():
                self.path.rmdir()
            draft.rename(self.path)
        except OSError as error:
            raise InputError(
                f"The adapter could not be moved to {self.name}: {error.strerror}. Clear that place, and repeat the "
                "command."
            ) from None
        shutil.rmtree(self.checkpoints)


def _flush(folder: Path) -> None:
    """Put a folder's files on the disk, so that a power cut after the rename finds them whole."""
    for path in folder.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
