"""Which models ``solve`` uses when the user names none. A model that the user named is never replaced."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue

from agents.models.catalog import Catalog
from agents.models.hosted.model import HostedModel
from agents.models.local.weights import input_errors
from agents.models.local.worker import worker_for
from agents.models.naming import Target
from executor import Source, resolve_device
from executor.device import DTYPE_BYTES
from store import InputError

HUB_PATIENCE_S = 5.0
MINI_NOTICE = (
    'mini is a tiny bundled model. It solves word problems of one to four steps with small whole numbers ("Mia has '
    '12 apples. She buys 7 more. How many apples does she have now?") and nothing else: no algebra, code or GSM8K.'
)
_MINI_TOKENIZER = Path(__file__).parent / "bundled" / "mini" / "tokenizer.json"
_ROOM_TO_RUN = 1.1  # the weights, and the activations of one problem


@dataclass(frozen=True, slots=True)
class DefaultModel:
    """A model that was chosen for the user, and why."""

    name: str
    reason: str  # one line, to follow the name: "it is ...", "no ... is set"


def choose_executor(catalog: Catalog, quantize: str | None = None) -> DefaultModel:
    """``llada`` where an accelerator has the memory, else ``small``, else ``mini`` when the hub gives neither."""
    trouble, hub_answers = "", True
    for name, reason in _executors_that_fit(catalog, quantize).items():
        target = catalog.preset(name).target
        try:
            if is_here(target):
                return DefaultModel(name, reason)
            if hub_answers:
                return DefaultModel(name, f"{reason}; it is a download of {_size(_download_bytes(target))}")
        except TimeoutError:
            trouble, hub_answers = f"the Hugging Face hub did not answer in {HUB_PATIENCE_S:g} s", False
        except InputError:
            trouble = f"{name} could not be downloaded from the Hugging Face hub"
    return DefaultModel("mini", f"{trouble}. {MINI_NOTICE}")


def _executors_that_fit(catalog: Catalog, quantize: str | None) -> dict[str, str]:
    """The executors that this machine can run, best first, each with the reason for choosing it."""
    with input_errors():
        placement = resolve_device(catalog.machine.device, catalog.machine.dtype)
    if placement.kind == "cpu":
        return {"small": "there is no accelerator in use for llada"}
    int8_bytes = (catalog.preset("llada").weights_gb or 0) * 1e9 / DTYPE_BYTES["bfloat16"]
    needed = int8_bytes if quantize else int8_bytes * DTYPE_BYTES[placement.dtype]
    room = placement.free_bytes + worker_for(placement.device).held_bytes  # llada itself may be loaded already
    if room >= needed * _ROOM_TO_RUN:
        return {"llada": f"{placement.card} has the memory for it", "small": "llada cannot be downloaded"}
    reason = f"{placement.card} has {room / 1e9:.0f} GB free, too little for llada"
    if room >= int8_bytes * _ROOM_TO_RUN:
        reason += " without --quantize int8"
    return {"small": reason}


def choose_planner(catalog: Catalog, executor_name: str) -> DefaultModel:
    """The executor's own planner if it has one, else ``sonnet`` where a key is set, else ``self``."""
    natural = catalog.defaults(executor_name).planner
    if natural is not None:
        return DefaultModel(natural, f"it is the planner that goes with {catalog.canonical(executor_name)}")
    sonnet = catalog.model("sonnet")
    if isinstance(sonnet, HostedModel) and sonnet.endpoint.key_variable:
        variable = sonnet.endpoint.key_variable
        if not sonnet.endpoint.has_key:
            return DefaultModel("self", f"{variable} is not set, so the executor writes its own plan")
        return DefaultModel("sonnet", f"{variable} is set")
    return DefaultModel("sonnet", "your settings give it a server or weights that need no key")


def beyond_mini(problem: str) -> str | None:
    """A caution, if the problem has words or numbers that ``mini`` was not trained on. Those it knows are one token."""
    # The file is read as JSON, so that a stored result is shown without loading a tokenizer. Ġ stands for a space.
    tokens = dict(json.loads(_MINI_TOKENIZER.read_bytes())["model"]["vocab"])
    words = re.findall(r"\d+(?:[.,]\d+)*|[^\W\d]+|[^\s\w.,?:]", problem.replace("'s", ""))
    unknown = [word for word in dict.fromkeys(words) if not word.isalnum() or f"Ġ{word}" not in tokens]
    if not unknown:
        return None
    listed = ", ".join(repr(word[:20]) for word in unknown[:4])
    if len(unknown) > 4:
        listed += ", ..."
    return f"Caution: the bundled mini has never seen {listed}, so what it wrote may be nonsense."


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


def _download_bytes(target: Target) -> int:
    """The size of a model's download. Raise ``TimeoutError`` if the hub is silent, and ``InputError`` if it refuses."""
    repo, _, revision = target.model.partition("@")
    answers: SimpleQueue[int | Exception | None] = SimpleQueue()  # None: one more question was answered

    def ask() -> None:
        try:
            answers.put(_ask_hub(repo, revision or None, on_answer=lambda: answers.put(None)))
        except Exception as error:  # the hub's client lets its HTTP library's own errors through
            answers.put(error)

    import_module("huggingface_hub.hf_api")  # now, so that the import's time is not held against the hub
    threading.Thread(target=ask, daemon=True).start()  # its timeouts cover neither name lookup nor its own retries
    answer = None
    while answer is None:
        try:
            answer = answers.get(timeout=HUB_PATIENCE_S)
        except Empty:
            raise TimeoutError from None
    if isinstance(answer, Exception) and "Timeout" in type(answer).__name__:
        raise TimeoutError
    if isinstance(answer, Exception) or not answer:
        raise InputError(f"The hub does not serve {repo}.")
    return answer


def _ask_hub(repo: str, revision: str | None, on_answer: Callable[[], None]) -> int:
    """Add up the weight files' sizes from their own headers, since a hub may list a file that it refuses to send."""
    from huggingface_hub import HfApi, get_hf_file_metadata, get_session, hf_hub_url

    hub = HfApi()
    info = hub.model_info(repo, revision=revision, timeout=HUB_PATIENCE_S)
    total = 0
    for file in info.siblings or []:
        if not file.rfilename.endswith(".safetensors") or "/" in file.rfilename:
            continue
        on_answer()
        url = hf_hub_url(repo, file.rfilename, revision=info.sha, endpoint=hub.endpoint)
        metadata = get_hf_file_metadata(url, timeout=HUB_PATIENCE_S)
        if not total and metadata.location != url:  # a firewall may let the hub through and not its storage
            on_answer()
            with get_session().stream("GET", metadata.location, headers={"Range": "bytes=0-0"}) as response:
                response.raise_for_status()
        total += metadata.size or 0
    return total


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{max(1, round(size_bytes / 1e6))} MB"
