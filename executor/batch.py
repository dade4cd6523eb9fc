"""The denoising loop: the prompts that are denoised together, and how they move from step to step and block to block.

Each prompt is a row with its own block and step, so rows start and finish independently. What a step writes is up to
the sampler's rule: `Filling` for most, and `Editing` for those that may change what they have written.
"""

from itertools import count
from typing import Protocol

from executor.choice import Chooser
from executor.decoding import Decoding
from executor.editing import Editing
from executor.filling import Filling
from executor.forward import Forward
from executor.loading.vocabulary import Vocabulary
from executor.network.transformer import Backbone
from executor.records import Job
from executor.slots import BatchRow, CanvasState, Slots


class WritingRule(Protocol):
    """What a step writes, and when a block is over."""

    def start_block(self, row: BatchRow) -> None:
        """Prepare for the row's current block."""

    def step(self, rows: list[BatchRow]) -> None:
        """Run the network once, and write to each row's canvas."""

    def note_progress(self, rows: list[BatchRow]) -> None:
        """Set each row's `block_is_over`, and set `done` where its text is final."""


class Batch:
    """The rows in progress. Call `admit`, `step` and `advance` in turn until none is left."""

    def __init__(
        self, network: Backbone, vocabulary: Vocabulary, decoding: Decoding, share_prefixes: bool = True
    ) -> None:
        self.rows: list[BatchRow] = []  # in order of slot
        self._decoding, self._end_ids = decoding, vocabulary.end_ids
        self._slots = Slots(network, decoding, vocabulary.mask_id)
        self._forward = Forward(network, decoding, self._slots, share_prefixes)
        chooser = Chooser(decoding, vocabulary, network.architecture.vocab_rows, network.device)
        self._rule: WritingRule
        if decoding.rules.edits:
            self._rule = Editing(decoding, self._forward, chooser, self._slots, vocabulary)
        else:
            self._rule = Filling(decoding, self._forward, chooser, self._slots)

    def admit(self, jobs: list[Job], most_slots: int) -> None:
        """Give each job the lowest free slot, and start it on its first block."""
        taken = {row.slot for row in self.rows}
        free_slots = (slot for slot in count() if slot not in taken)
        new_rows = [BatchRow.for_job(job, next(free_slots), self._decoding, self._end_ids) for job in jobs]
        self.rows = sorted([*self.rows, *new_rows], key=lambda row: row.slot)
        self._slots.fill(new_rows, self.rows[-1].slot + 1, most_slots)
        for row in new_rows:
            self._start_next_block(row)

    def step(self) -> None:
        """Run the network once, and write to every row that has open positions."""
        if rows := self._unfinished():
            self._rule.step(rows)

    def advance(self) -> None:
        """Move each row that has finished its block to the next one, and release the rows that are done."""
        rows = self._unfinished()
        if rows:
            self._rule.note_progress(rows)
        for row in rows:
            row.seeding = False
            if row.error is not None:
                row.done = True
            if row.block_is_over and not row.done:
                self._start_next_block(row)
        self.rows = self._unfinished()

    def read(self, rows: list[BatchRow]) -> list[CanvasState]:
        """The rows' canvases as they stand. A released row can be read until the next `admit`."""
        return self._slots.read(rows) if rows else []

    def _unfinished(self) -> list[BatchRow]:
        """The rows that are not done. One whose canvas leaves nothing to write is done as soon as it is admitted."""
        return [row for row in self.rows if not row.done]

    def _start_next_block(self, row: BatchRow) -> None:
        """Move the row to its next block that has an open position, or mark it as done."""
        next_open = self._next_open_position(row)
        if next_open is None:
            row.done = True
            return
        row.block = (next_open - row.origin) // row.block_length
        row.open_positions = [at for at in range(next_open, row.block_stop) if at not in row.given]
        row.open_in_block = len(row.open_positions)
        row.given_after_block = sum(at >= row.block_stop for at in row.given)
        row.seeding = self._decoding.rules.seeded and next_open == row.block_start
        self._forward.start_block(row)
        self._rule.start_block(row)

    def _next_open_position(self, row: BatchRow) -> int | None:
        """The first open position after the row's block. None if nothing is left to write."""
        stop = row.prompt_length + self._decoding.gen_length
        if self._decoding.early_stop and row.given_end is not None:
            stop = row.given_end
        start = max(row.block_stop, row.prompt_length)
        return next((at for at in range(start, stop) if at not in row.given), None)
