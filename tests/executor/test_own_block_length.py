"""A block family keeps its own block length unless another is stated."""

from executor import Decoding, inspect
from tests.support.checkpoints import TINY


def test_sdar_keeps_its_block_length_unless_another_is_stated():
    sdar, unstated, stated = inspect(TINY / "sdar"), Decoding(gen_length=512), Decoding(gen_length=512, block_length=32)
    assert (sdar.settle(unstated).block_length, sdar.settle(stated).block_length) == (4, 32)
    assert unstated != stated
    assert inspect(TINY / "llada").settle(unstated).resolved() == stated.resolved()
