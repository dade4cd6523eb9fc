"""A server's life: check, load, answer until interrupted, and let the paid calls land."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from agents.experiments.run import calling, run_async
from agents.experiments.spec import Grid
from agents.models.calls import Calls
from agents.models.catalog import Machine
from agents.models.local.model import LocalModel
from agents.models.spending import Spending
from agents.serving.answering import GRACE_S, ChatHandler
from agents.serving.conditions import ChatCatalog, ServedConditions
from agents.serving.routes import application, base_url, listen
from store.database import Database


@dataclass(frozen=True, slots=True)
class ServerOptions:
    """The address, key and limits of a server."""

    host: str
    port: int
    key: str | None
    max_cost: float | None
    max_queue: int


def serve(
    source: str | None,
    flags: Grid,
    machine: Machine,
    db: Path | None,
    options: ServerOptions,
    on_ready: Callable[[str, list[str]], None],
) -> ChatHandler:
    """Serve until ``KeyboardInterrupt``. ``on_ready`` gets the base URL and the models' names."""
    Spending(options.max_cost)  # refuses a cap that is no amount
    with listen(options.host, options.port, options.key) as listener:
        with Database.open(db, missing_ok=True) as database:
            conditions = ServedConditions(source, flags, ChatCatalog(machine), database, options.max_cost)
        with database.open_for_writing():
            calls = Calls(database, options.max_cost, stop_on_streak=False)  # a server must outlast a provider's outage
            handler = ChatHandler(conditions, calls, options.max_queue)
            with suppress(KeyboardInterrupt):
                run_async(_run(handler, listener, options.key, on_ready))
    return handler


async def _run(
    handler: ChatHandler, listener: socket.socket, key: str | None, on_ready: Callable[[str, list[str]], None]
) -> None:
    async with calling(handler.calls, handler.conditions.resolver.catalog):
        for model in handler.conditions.models:
            if isinstance(model, LocalModel):
                await model.load()
        config = uvicorn.Config(
            application(handler, key),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            timeout_graceful_shutdown=round(GRACE_S) + 2,
        )
        server = uvicorn.Server(config)  # off the main thread, it leaves the signals to us
        on_ready(base_url(listener), list(handler.conditions.points))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            server.should_exit = True
            await handler.close()
            await serving
