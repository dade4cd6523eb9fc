"""Finding the calls that earlier versions stored, when a server's address was not yet part of its identity."""

import logging
from collections.abc import Mapping
from typing import Any

from agents.models.catalog import Catalog
from agents.models.endpoints import address_of
from agents.models.hosted import HostedModel
from agents.models.protocol import TextModel
from store import InputError, attempts
from store.condition import Role
from store.database import Database
from store.queries import list_runs
from store.records import Generation

_NAMED_IN: dict[Role, str] = {"executor": "executor", "planner": "planner", "corruption": "corruption_writer"}
_log = logging.getLogger(__name__)


def without_address(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in identity.items() if key != "address"}


def came_from(call: Generation, address: str) -> bool:
    return "address" in call.details and address_of(call.details["address"]) == address


def keep_old_identity(database: Database, catalog: Catalog, model: TextModel) -> None:
    """Have a server go by its identity without the address, if the calls stored under that one are all its own.

    Its stored runs then go on as they were. Any other server of the same name starts its own.
    """
    if not isinstance(model, HostedModel) or "address" not in model.identity():
        return
    address, old = model.identity()["address"], without_address(model.identity())
    with database.read() as connection:
        urls = attempts.addresses(connection, old)
    if recorded := {address_of(url) for url in urls if url}:
        model.keeps_old_identity = recorded == {address}
    elif urls:
        model.keeps_old_identity = _first_address(database, catalog, old) in (address, None)
    with database.read() as connection:
        reused = attempts.addresses(connection, model.identity())
    if None in reused or (reused and model.endpoint.local):  # a restart with other weights cannot be seen from here
        _log.warning(
            "The server of %s does not name its weights, and the calls stored for %s are reused. If the weights have "
            'changed, name them in its preset in thinkfirst.toml, as in launch = { weights = "tuned" }.',
            *(model.name, old["model"]),
        )


def _first_address(database: Database, catalog: Catalog, identity: Mapping[str, Any]) -> str | None:
    """Where the name leads that the first run of this model gave it. None if no run did, or the name is gone."""
    with database.read() as connection:
        conditions = [run.condition for run in list_runs(connection)]
    names = (each.get(key) for each in conditions for role, key in _NAMED_IN.items() if each.model(role) == identity)
    try:
        first = catalog.model(next(names, None) or "")
    except InputError:
        return None
    return address_of(first.endpoint.url) if isinstance(first, HostedModel) else None
