"""Which models ``solve`` uses when the user names none. A model that the user named is never replaced."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

from agents.models.catalog import Catalog
from agents.models.hosted.model import HostedModel
from agents.models.local.weights import input_errors
from agents.models.local.worker import worker_for
from agents.models.naming import Target
from agents.models.protocol import Tokenizing
from executor import Source, resolve_device
from executor.device import DTYPE_BYTES
from store import InputError

HUB_PATIENCE_S = 5.0
MINI_NOTICE = (
    'mini is a tiny bundled model. It solves word problems of one to four steps with small whole numbers ("Mia has '
    '12 apples. She buys 7 more. How many apples does she have now?") and nothing else: no algebra, code or GSM8K.'
)
_ROOM_TO_RUN = 1.1  # the weights, and the activations of one problem


@dataclass(frozen=True, slots=True)
class Choice:
    name: str
    reason: str  # one line, to follow the name: "it is ...", "no ... is set"


def choose_executor(catalog: Catalog, quantize: str | None = None) -> Choice:
    """``llada`` where an accelerator has the memory, else ``small``, else ``mini`` when the hub gives neither."""
    with input_errors():
        placement = resolve_device(catalog.machine.device, catalog.machine.dtype)
    in_int8 = (catalog.preset("llada").weights_gb or 0) * 1e9 / DTYPE_BYTES["bfloat16"]
    needed = in_int8 * (1 if quantize else DTYPE_BYTES[placement.dtype])
    room = placement.free_bytes + worker_for(placement.device).held_bytes  # llada itself may be what is kept there
    if placement.kind == "cpu":
        candidates = {"small": "there is no accelerator in use for llada"}
    elif room < needed * _ROOM_TO_RUN:
        unless = " without --quantize int8" * (room >= in_int8 * _ROOM_TO_RUN)
        candidates = {"small": f"{placement.card} has {room / 1e9:.0f} GB free, too little for llada{unless}"}
    else:
        candidates = {"llada": f"{placement.card} has the memory for it", "small": "llada cannot be downloaded"}
    trouble, hub_answers = "", True
    for name, reason in candidates.items():
        target = catalog.preset(name).target
        try:
            if is_here(target):
                return Choice(name, reason)
            if hub_answers:
                return Choice(name, f"{reason}; it is a download of {_size(_ask_hub(target))}")
        except Empty:
            trouble, hub_answers = f"the Hugging Face hub did not answer in {HUB_PATIENCE_S:g} s", False
        except InputError:
            trouble = f"{name} could not be downloaded from the Hugging Face hub"
    return Choice("mini", f"{trouble}. {MINI_NOTICE}")


def choose_planner(catalog: Catalog, executor_name: str) -> Choice:
    """The executor's own planner if it has one, else ``sonnet`` where a key is set, else ``self``."""
    natural = catalog.defaults(executor_name).planner
    if natural is not None:
        return Choice(natural, f"it is the planner that goes with {catalog.canonical(executor_name)}")
    sonnet = catalog.model("sonnet")
    if isinstance(sonnet, HostedModel) and sonnet.endpoint.key_variable:
        variable = sonnet.endpoint.key_variable
        if not sonnet.endpoint.has_key:
            return Choice("self", f"{variable} is not set, so the executor writes its own plan")
        return Choice("sonnet", f"{variable} is set")
    return Choice("sonnet", "your settings give it a server or weights that need no key")


def beyond_mini(catalog: Catalog, problem: str) -> str | None:
    """Why ``mini`` cannot have understood this problem. Each word and number that it was trained on is one token."""
    mini = catalog.model("mini")
    assert isinstance(mini, Tokenizing)
    words = re.findall(r"\d+(?:[.,]\d+)*|[^\W\d]+|[^\s\w.,?:]", problem.replace("'s", ""))
    unknown = [word for word in dict.fromkeys(words) if not word.isalnum() or len(mini.encode(f" {word}")) > 1]
    if not unknown:
        return None
    listed = ", ".join(repr(word[:20]) for word in unknown[:4]) + ", ..." * (len(unknown) > 4)
    return (
        f"No other executor could be had, and this problem is outside what the bundled mini knows: it has never seen "
        f"{listed}, so its text means nothing. Connect to the Hugging Face hub, or name a model with --executor."
    )


def is_here(target: Target) -> bool:
    """Whether every weight file is in a folder or in the hub's cache. The hub is not asked."""
    from huggingface_hub import try_to_load_from_cache

    if target.in_folder:
        return True
    repo, _, revision = target.model.partition("@")
    config = try_to_load_from_cache(repo, "config.json", revision=revision or None)
    if not isinstance(config, str):
        return False
    with input_errors():
        return Source(target.model, Path(config).parent, repo).works_offline


def _ask_hub(target: Target) -> int:
    """The size of the download, from the headers of the files themselves, since a hub may list what it refuses."""
    from huggingface_hub import HfApi, get_hf_file_metadata, get_session, hf_hub_url

    repo, _, revision = target.model.partition("@")
    answers: SimpleQueue[int | Exception | None] = SimpleQueue()  # None: one more question was answered

    def ask() -> None:
        try:
            hub = HfApi()
            info = hub.model_info(repo, revision=revision or None, timeout=HUB_PATIENCE_S)
            total = 0
            for name in (file.rfilename for file in info.siblings or []):
                if name.endswith(".safetensors") and "/" not in name:
                    answers.put(None)
                    url = hf_hub_url(repo, name, revision=info.sha, endpoint=hub.endpoint)
                    about = get_hf_file_metadata(url, timeout=HUB_PATIENCE_S)
                    if not total and about.location != url:  # a firewall may let the hub through and not its storage
                        answers.put(None)
                        one_byte = {"Range": "bytes=0-0"}
                        with get_session().stream("GET", about.location, headers=one_byte) as response:
                            response.raise_for_status()
                    total += about.size or 0
            answers.put(total)
        except Exception as error:  # the hub's client lets its HTTP library's own errors through
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()  # its timeouts cover neither name lookup nor its own retries
    while (answer := answers.get(timeout=HUB_PATIENCE_S)) is None:
        pass
    if isinstance(answer, Exception) and "Timeout" in type(answer).__name__:
        raise Empty
    if isinstance(answer, Exception) or not answer:
        raise InputError(f"The hub does not serve {repo}.")
    return answer


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{max(1, round(size_bytes / 1e6))} MB"
