"""Cells that hold a chat: a list of turns, as OpenAI, OpenCompass and ShareGPT write them."""

from typing import NamedTuple

from agents.tables.table import cell_list


class Turn(NamedTuple):
    """One message of a chat."""

    from_user: bool
    text: str


def chat_turns(cell: object) -> list[Turn]:
    """The turns in a cell that say something. There are none if it is not a chat of plain texts."""
    turns = []
    for message in cell_list(cell) or ():
        match message:
            case (
                {"role": str(role), "content": str(text)}
                | {"role": str(role), "content": [{"text": str(text)}]}
                | {"role": str(role), "prompt": str(text)}
                | {"from": str(role), "value": str(text)}
            ):
                turns.append(Turn(role.strip().lower() in ("user", "human"), text))
            case _:
                return []
    return [turn for turn in turns if turn.text.strip()]
