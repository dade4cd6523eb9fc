"""``serve``: any condition behind OpenAI's chat route."""

from contextlib import ExitStack
from importlib.util import find_spec
from typing import Annotated

import typer

from agents.commands.evaluating import conclude
from agents.commands.flags import ConditionFlags, MachineFlags, with_groups
from agents.commands.progress import interruptible, prints_to_stderr
from store import InputError
from store.commands.output import Db, Json, console, notice, plain, print_json

_EXTRA = ("starlette", "uvicorn")


@with_groups
def serve(
    *,
    experiment: Annotated[
        str | None,
        typer.Argument(metavar="EXPERIMENT", help="A TOML file whose conditions to serve.", show_default=False),
    ] = None,
    port: Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a key.")] = "127.0.0.1",
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", envvar="THINKFIRST_API_KEY", help="What every request must send.")
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", help="Refuse the requests that could take the spending past this.")
    ] = None,
    max_queue: Annotated[int, typer.Option(metavar="N", min=1, help="The most requests under way at once.")] = 256,
    settings: ConditionFlags,
    machine: MachineFlags,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Answer OpenAI's chat requests with a condition, until Ctrl-C. Requests are stored as traces.

    With a comma list or an experiment, each condition is a model of /v1/models.
    """
    if not all(map(find_spec, _EXTRA)):
        raise InputError(
            f'serve needs its extra. Run pip install {" ".join(_EXTRA)}, or in a clone pip install ".[serve]"'
        )

    def announce(url: str, models: list[str]) -> None:
        diverted.close()
        if as_json:
            print_json({"base_url": url, "models": models})
        else:
            console().print(plain(f"Serving {', '.join(models)} at {url}"), soft_wrap=True)
        diverted.enter_context(prints_to_stderr())

    with interruptible(), ExitStack() as diverted:
        from agents.serving import server

        diverted.enter_context(prints_to_stderr())
        terms = server.ServerOptions(host, port, (api_key or "").strip() or None, max_cost, max_queue)
        handler = server.serve(experiment, settings.grid(), machine.machine(), db, terms, announce)
    requests = "1 request" if handler.answered == 1 else f"{handler.answered:,} requests"
    notice(f"Stopped after answering {requests}.")
    conclude(handler.calls, None, 0, None)
