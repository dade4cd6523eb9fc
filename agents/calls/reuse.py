"""A server of the user's own is known only by what it says of itself, so reusing its stored answers is announced."""

import logging

from agents.models.hosted import HostedModel
from agents.models.protocol import TextModel
from store import attempts
from store.database import Database

_log = logging.getLogger(__name__)


def announce_reuse(database: Database, model: TextModel) -> None:
    """Say whose stored answers this model will be given, unless all shows that they are its own."""
    if not isinstance(model, HostedModel) or not model.endpoint.local:
        return
    identity = model.identity()
    with database.read() as connection:
        addresses = attempts.addresses(connection, identity)
    identified = identity.get("served") or identity.get("launch")
    if not addresses or (identified and addresses == {model.endpoint.url}):
        return
    _log.warning(
        "%s reports the model %s, so it reuses the answers stored under that name from %s. If it runs other weights or "
        "settings, serve it under another name, or give its preset in thinkfirst.toml a table such as "
        'launch = { weights = "tuned" }.',
        model.name,
        identity["model"],
        " and ".join(sorted(address or "an earlier server" for address in addresses)),
    )
