"""Two CPU workers on Ray, one of which is killed. Prints what happened as JSON.

Ray contacts outside addresses by default, so this refuses to run outside a network namespace that has only loopback.
"""

import asyncio
import fcntl
import json
import os
import signal
import socket
import struct
import sys
from dataclasses import replace
from pathlib import Path

from agents.models.canvas import Masks, StartingCanvas
from agents.models.catalog import Catalog, Machine
from agents.models.protocol import Prompt, Request, Scoring, Segment
from agents.plugins import plugin_of
from executor import Decoding, Order
from store import InputError
from tests.support.tiny_causal import LLADA

SIOCSIFFLAGS, UP_AND_RUNNING = 0x8914, 0x41


def bring_up_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this under `unshare -rn`: there is a network interface besides loopback.")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))


def unroutable_attempts():
    """How often anything in this namespace has tried an address other than loopback."""
    names, counts = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines() if line.startswith("Ip:")]
    return int(counts[names.index("OutNoRoutes")])


def whereabouts(model):
    return os.getpid(), os.environ["HOME"]


async def scenario():
    decoding = Decoding(gen_length=32, steps=32, block_length=16, temperature=0.7, early_stop=False)
    requests = [Request(Prompt((Segment("problem", f"What is {n} + 4?"),)), decoding, seed=n) for n in range(24)]
    alone, spread = Catalog(Machine(device="cpu")), Catalog(Machine(device="cpu", workers=2, batch_size=2))
    here, model = alone.model(str(LLADA)), spread.model(str(LLADA))
    model.check()
    found = {"same_identity": here.identity() == model.identity(), "started_early": "ray" in sys.modules}
    environment, handler = dict(os.environ), signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        workers = set()
        while len(workers) < 2:
            workers |= set(await asyncio.gather(*[model._engine.call(model.weights, whereabouts) for _ in range(2)]))
            await asyncio.sleep(0.1)
        found["homes"] = [home for _, home in workers]
        found["left_as_found"] = signal.signal(signal.SIGTERM, handler) == signal.SIG_IGN and all(
            os.environ.get(name) == environment.get(name) for name in ("HOME", "PYTHONPATH", "RAY_USAGE_STATS_ENABLED")
        )
        tasks = [asyncio.ensure_future(model.generate(request)) for request in requests]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        os.kill(min(workers)[0], signal.SIGKILL)  # a process that this script started
        found["spread"] = [reply.details["token_ids"] for reply in await asyncio.gather(*tasks)]
        found["attended"] = (await model.attention(requests[:1], [0], [0]))[0].reply.details["token_ids"]
        pinned = replace(requests[0], canvas=StartingCanvas((Masks(3), "4")))
        scored = replace(requests[0], scoring=Scoring("4 + 4", samples=8))
        found["pinned"] = [(await each.generate(pinned)).details["token_ids"] for each in (model, here)]
        found["scored"] = [(await each.generate(scored)).details["log_likelihood"] for each in (model, here)]
        file = Path.home() / "order.py"
        file.write_text("def rightmost(logits):\n    return logits.new_tensor(range(len(logits)))\n")
        own = replace(requests[0], settings=replace(decoding, order=Order("own", plugin_of(f"{file}:rightmost"))))
        file.unlink()
        found["own_order"] = (await model.generate(own)).details["commit_steps"][:16]
        try:
            await model.attention(requests[:1], [99], [0])
        except InputError as error:
            found["refusal"] = str(error)
    finally:
        await spread.aclose()
    found["alone"] = [reply.details["token_ids"] for reply in await asyncio.gather(*map(here.generate, requests))]
    await alone.aclose()
    return found | {"unroutable_attempts": unroutable_attempts()}


if __name__ == "__main__":
    bring_up_loopback()
    sys.stdout.write(json.dumps(asyncio.run(scenario())) + "\n")
