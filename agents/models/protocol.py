"""What every text model is asked and what it answers, whether hosted, local, autoregressive or diffusion."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

from agents.models.canvas import StartingCanvas
from store import InputError
from store.canvas import Piece

if TYPE_CHECKING:
    from executor import AttentionShares, Decoding


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of the user message. Named ones (``problem``, ``plan``) get a token span in the reply."""

    name: str
    text: str


class Turn(NamedTuple):
    """One message of a chat."""

    role: Literal["system", "user", "assistant"]
    text: str


@dataclass(frozen=True, slots=True)
class Prompt:
    """A user message, the turns that come before it, and the text that the reply is made to start with."""

    segments: tuple[Segment, ...]
    system: str = ""
    prefill: str = ""
    prefill_plan: tuple[int, int] | None = None  # where the plan stands in the prefill; it stays plain text
    earlier: tuple[Turn, ...] = ()  # the user's and the assistant's turns between the system text and the message
    prefill_plain_from: int | None = None  # from here on the prefill is a client's, so it too stays plain text
    plain: bool = False  # the model reads `plain_text` and the prefill, with no chat template
    stop: tuple[str, ...] = ()  # the reply to a plain prompt is cut before the first of these

    @property
    def text(self) -> str:
        """The last user message."""
        return "".join(segment.text for segment in self.segments)

    @property
    def turns(self) -> tuple[Turn, ...]:
        """Every message, in order. The prefill is not one."""
        system = [Turn("system", self.system)] if self.system else []
        return (*system, *self.earlier, Turn("user", self.text))

    @property
    def transcript(self) -> str:
        """Every message in one text, for reading and counting. Roles are named only if there are earlier turns."""
        return "\n\n".join(f"{role.title()}: {text}" if self.earlier else text for role, text in self.turns)

    @property
    def plain_text(self) -> str:
        """Every message in one text, with no roles."""
        return "\n\n".join(turn.text for turn in self.turns)

    def before_stop(self, reply: str) -> str:
        """A reply, up to the first stop string in it."""
        return reply[: min((reply.index(stop) for stop in self.stop if stop in reply), default=len(reply))]

    def check_encodable(self) -> None:
        """Raise ``InputError`` for text that is not Unicode, which no tokenizer or server takes."""
        try:
            (self.transcript + self.prefill).encode()
        except UnicodeEncodeError:
            raise InputError("The prompt holds half of a Unicode surrogate pair. Remove it from the text.") from None


@dataclass(frozen=True, slots=True)
class Conversation:
    """A problem that is the last user message of a chat, and the rest of that chat."""

    message: str
    system: str = ""
    earlier: tuple[Turn, ...] = ()
    prefill: str = ""  # a last turn of the assistant's, which the reply continues

    def around(self, prompt: Prompt) -> Prompt:
        """The prompt that a template made of the message, placed in the chat."""
        return replace(
            prompt,
            system=self.system,
            earlier=self.earlier,
            prefill=prompt.prefill + self.prefill,
            prefill_plain_from=len(prompt.prefill) if self.prefill else None,
        )


@dataclass(frozen=True, slots=True)
class Sampling:
    """Settings of a model that runs outside our denoising loop. A temperature of None leaves it to the provider."""

    max_tokens: int
    temperature: float | None = 0.0

    @property
    def draws_random(self) -> bool:
        return self.temperature != 0

    def resolved(self) -> dict[str, Any]:
        """The settings as they are stored."""
        return {"max_tokens": self.max_tokens, "temperature": self.temperature}


@dataclass(frozen=True, slots=True)
class Scoring:
    """A text whose likelihood is asked for, and the most passes to spend on it."""

    text: str
    samples: int


@dataclass(frozen=True, slots=True)
class Request:
    """One call to make."""

    prompt: Prompt
    settings: Sampling | Decoding
    seed: int = 0  # this request's own seed, below 2**63; read only where the settings draw random numbers
    keep_tokens: int | None = None  # cut a diffusion model's text to this many tokens (a self-plan's budget)
    # The next three are for a local masked diffusion model alone.
    canvas: StartingCanvas | None = None
    guided: str | None = None  # the prompt's segment that guidance masks; None masks all that the model is given
    scoring: Scoring | None = None  # score this text, instead of writing one; the settings then play no part
    # Called from the worker's thread after each denoising step with the canvas, token by token.
    on_step: Callable[[Sequence[Piece]], None] | None = field(default=None, compare=False)
    # Whether to try again after an answer was lost on its way, which a provider may have billed. Without it,
    # `max_cost` is that of a single attempt, so a run can come closer to its cap.
    retry_lost: bool = field(default=True, compare=False)


@dataclass(frozen=True, slots=True)
class Reply:
    """One finished call. Unknown counts and prices are None, never zero."""

    text: str
    stop_reason: Literal["end", "length"]
    prompt: str  # as the model saw it, or as it was sent
    latency_s: float  # for batched local models, this reply's share of the batch's time
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    spans: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # token range of each named segment
    # JSON values. Diffusion: token_ids, pieces (each token's text), commit_steps, confidences, confidence,
    # forward_passes, and those of `canvas_details` or of a score. Local models: flops, batch_size, card.
    # Hosted: what was sent, who served it, and lost_attempts if any may be billed, and only_thinking if the model
    # wrote nothing else.
    details: Mapping[str, Any] = field(default_factory=dict)
    unconfirmed_usd: float = 0.0  # the most that attempts with no usage report can have cost, on top of cost_usd


class CallError(Exception):
    """One call failed, through a fault of ours or of a service. It is never scored, and is retried on resume."""

    def __init__(self, message: str, cost_usd: float | None = 0.0, unconfirmed_usd: float = 0.0) -> None:
        super().__init__(message)
        self.cost_usd = cost_usd  # an empty or refused reply is still billed
        self.unconfirmed_usd = unconfirmed_usd  # as in Reply


class FatalCallError(CallError):
    """No later call can succeed either (a retired model, an empty balance, a refused key), so the run stops."""


class RefusedSetting(FatalCallError):
    """The server refuses a setting. A run sends the same one with every call, but a client of ``serve`` may not."""

    def __init__(self, message: str, model: str = "", setting: str = "") -> None:
        super().__init__(message)
        self.model, self.setting = model, setting


class BatchGoneError(CallError):
    """The provider does not know this batch: it has expired, is another workspace's, or the fault will pass."""


class AbandonedCall(asyncio.CancelledError):
    """A call was cancelled after it was sent, so it may be billed."""

    def __init__(self, unconfirmed_usd: float) -> None:
        super().__init__()
        self.unconfirmed_usd = unconfirmed_usd  # as in Reply


class UnavailableError(InputError):
    """The model is well named but cannot be used here: no key, no server, no download, too little memory."""


class LoadError(FatalCallError, UnavailableError):
    """The weights failed to load at the first call (a damaged file, a broken download), so no call can succeed."""


class TextModel(Protocol):
    """A model, cheap to construct: no weights load and no key is needed until it is called."""

    @property
    def name(self) -> str:
        """What the user called it, such as ``sonnet``."""

    @property
    def diffusion(self) -> bool:
        """Whether it takes ``Decoding`` settings rather than ``Sampling``.

        A diffusion model outside our own loop takes ``Sampling``, and says what it is in its identity.
        """

    @property
    def hosted(self) -> bool:
        """Whether calls go over HTTP rather than to weights in this process or its workers."""

    @property
    def concurrency(self) -> int:
        """How many requests it can work on at once; more simply wait."""

    def identity(self) -> Mapping[str, Any]:
        """All about the model that can change its text, as JSON values; ``model`` is its exact id. Holds no key."""

    def sampling(self, max_tokens: int, temperature: float) -> Sampling:
        """The settings it would really be sent: a model that takes no temperature gets None, with a notice."""

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        """Dollars for a call of that size: 0 for local weights, None where the price is unknown."""

    def max_cost(self, request: Request) -> float | None:
        """The most that ``generate`` can spend on this request, retries included; None where the price is unknown."""

    def check(self) -> None:
        """Raise ``UnavailableError`` unless a call could be made. Loads no weights and spends nothing."""

    def check_request(self, request: Request) -> None:
        """Raise ``InputError`` if this request can never run, such as a prompt past the context."""

    async def generate(self, request: Request) -> Reply:
        """Raise ``CallError`` for a failed call and ``InputError`` for a request that can never run."""

    async def aclose(self) -> None:
        """Release weights, threads and connections. A later call opens them again.

        Local calls that have finished keep their replies; the others are cancelled within one step.
        """


@runtime_checkable
class Tokenizing(Protocol):
    """A model whose tokenizer is at hand, without its weights."""

    def encode(self, text: str) -> list[int]:
        """Plain text to ids: no special token is added or recognised."""

    def decode(self, token_ids: Sequence[int]) -> str:
        """Ids to text, without the special tokens."""

    def ordinary_ids(self) -> Sequence[int]:
        """Every id that is not a special token."""

    def render(self, prompt: Prompt) -> tuple[str, int]:
        """The prompt in the chat template, and its length in tokens."""


@dataclass(frozen=True, slots=True)
class Attended:
    """A reply, and where its tokens looked at each probed step and layer."""

    reply: Reply
    shares: Sequence[AttentionShares]  # by the names of the prompt's segments, and "completion"


@runtime_checkable
class Attending(Protocol):
    """A diffusion model whose attention can be read."""

    @property
    def layers(self) -> int: ...

    async def attention(
        self, requests: Sequence[Request], steps: Sequence[int], layers: Sequence[int]
    ) -> list[Attended]:
        """Complete each request, in order, with the text that ``generate`` gives. Steps and layers count from 0."""


@runtime_checkable
class Batching(Protocol):
    """A provider that answers many requests within a day, at half price. A batch id outlives this process."""

    @property
    def max_batch_requests(self) -> int: ...

    def max_batch_cost(self, request: Request) -> float | None:
        """The most that this request can cost inside a batch."""

    async def submit_batch(self, requests: Mapping[str, Request]) -> str:
        """Send requests under ids of 1 to 64 letters, digits, ``-`` or ``_``, and return the batch's id.

        A ``CallError`` whose cost is unknown means that the batch may exist.
        """

    async def find_batch(self, ids: Collection[str], size: int, sent: datetime) -> str | None:
        """The batch of this size that holds these requests, or None. Raise ``CallError`` if the provider won't say."""

    async def batch_ended(self, batch_id: str) -> bool:
        """Raise ``BatchGoneError`` if the provider does not know the batch."""

    async def batch_results(self, batch_id: str, requests: Mapping[str, Request]) -> dict[str, Reply | CallError]:
        """An outcome for each of these requests of an ended batch."""


async def wait_for_batch(model: Batching, batch_id: str) -> None:
    """Ask, ever less often, until the batch has ended."""
    pause_s = 0.25
    while not await model.batch_ended(batch_id):
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, 60.0)
