"""From logits to a candidate token and a score at each open position."""

import math
import traceback
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from executor.decoding import RANDOM_ORDERS, Decoding, Order
from executor.errors import is_out_of_memory
from executor.loading.vocabulary import Vocabulary
from executor.network.packing import Indices, upload

_NEVER = -math.inf
_LAST = -1e30  # the score of a deferred end token: below any other, yet above a position that is not open
_FRECHET_MARGIN = 0.25  # that of Fast-dLLM++


class Chooser:
    """Picks a candidate token at each position, and scores the positions. Nothing here waits for the device."""

    def __init__(self, decoding: Decoding, vocabulary: Vocabulary, vocab_rows: int, device: torch.device) -> None:
        self._decoding, self._device, self.mask_id = decoding, device, vocabulary.mask_id
        # A written mask would stay in the output, and a spare row decodes to nothing.
        spare = sorted(set(range(vocabulary.size, vocab_rows)) - set(vocabulary.control_ids))
        self._unwritable = torch.tensor([vocabulary.mask_id, *spare]).to(device)
        self._eos_id = vocabulary.eos_id
        self.end_ids = torch.tensor(vocabulary.end_ids).to(device)
        self._group_size = math.isqrt(vocab_rows - 1) + 1  # `_draw` picks a group of tokens, then one of them
        self._draws_per_position = 0
        if decoding.temperature > 0:
            self._draws_per_position += 2 * self._group_size
        if decoding.order in RANDOM_ORDERS:
            self._draws_per_position += 1
        #: The score from which a position is written whatever its rank.
        self.sure_score = _log_odds_of(decoding.threshold, decoding.rules.strict)
        #: The score above which a written token is replaced.
        self.editing_score = _log_odds_of(decoding.own("editing_threshold"), strict=True)

    def is_sure(self, scores: Tensor) -> Tensor:
        """Which of these scores meet the threshold."""
        return scores > self.sure_score if self._decoding.rules.strict else scores >= self.sure_score

    def noise(self, rngs: Sequence[np.random.Generator], counts: Indices) -> Tensor | None:
        """The random numbers for `choose`. Each row has its own generator, so neighbours and the device change none."""
        if not self._draws_per_position:
            return None
        width = self._draws_per_position
        draws = [rng.standard_exponential((count, width)) for rng, count in zip(rngs, counts, strict=True)]
        return upload(np.concatenate(draws, dtype=np.float32), self._device)

    def likeliest(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The `count` likeliest tokens that may be written [R, count], and their probabilities."""
        chances = logits.softmax(1).index_fill_(1, self._unwritable, -1)
        if self._decoding.ban_eos:
            chances.select(1, self._eos_id).fill_(-1)
        best, ids = chances.topk(count)
        return ids, best

    def is_end(self, ids: Tensor) -> Tensor:
        """Which of these ids are end tokens."""
        return (ids.unsqueeze(-1) == self.end_ids).any(-1)

    def choose(
        self, logits: Tensor, noise: Tensor | None, scores: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Candidates, their scores and their probabilities, each [R].

        The float32 logits [R, V] are overwritten. The noise is [R, draws]. `scores` are those of a user's order.
        """
        decoding = self._decoding
        if decoding.ban_eos:
            logits.select(1, self._eos_id).fill_(_NEVER)
        # The default score is the probability's log-odds, so there it costs no second pass over the vocabulary.
        tempered = decoding.ranks_tempered
        score_gives_confidence = decoding.order == "low-confidence" and not (decoding.defer_end_tokens or tempered)
        log_totals = None if score_gives_confidence else logits.logsumexp(1)
        # Unwritable tokens are never candidates. They still count in the raw softmax, as in the published sampler.
        unwritable_logits = logits.index_select(1, self._unwritable)
        logits.index_fill_(1, self._unwritable, _NEVER)
        drawn_from = self._temper(logits) if tempered or decoding.temperature > 0 else logits
        candidates = self._pick(drawn_from, noise)
        confidences = None
        if log_totals is not None:
            confidences = (logits.gather(1, candidates.unsqueeze(1)).squeeze(1) - log_totals).exp_()

        if scores is None:
            scores = self._scores_without_logits(len(logits), noise)
        if scores is None:
            scored = drawn_from if tempered else logits.index_copy_(1, self._unwritable, unwritable_logits)
            if decoding.defer_end_tokens and not tempered:
                scored.index_fill_(1, self.end_ids, _NEVER)
            scores = self._score(scored, candidates)
        if decoding.defer_end_tokens:
            scores = scores.masked_fill(self.is_end(candidates), _LAST)
        if confidences is None:
            confidences = scores.sigmoid()
        return candidates, scores, confidences

    def _pick(self, logits: Tensor, noise: Tensor | None) -> Tensor:
        """A token at each position: the likeliest at temperature 0, and otherwise a random draw."""
        if noise is not None and self._decoding.temperature > 0:
            return self._draw(logits, noise)
        return logits.max(dim=1).indices

    def _scores_without_logits(self, count: int, noise: Tensor | None) -> Tensor | None:
        """The scores of the sequential and the random orders. None for an order that needs the logits."""
        if self._decoding.order == "sequential":
            return torch.zeros(count, dtype=torch.float32, device=self._device)  # ties go to the leftmost
        if noise is not None and self._decoding.order in RANDOM_ORDERS:
            return noise.select(1, -1)
        return None

    def _temper(self, logits: Tensor) -> Tensor:
        """Temperature, then top-p and top-k, in the sampler's order."""
        decoding = self._decoding
        if decoding.temperature > 0:  # less the maximum first, so that a tiny temperature cannot overflow
            logits = (logits - logits.amax(1, keepdim=True)).div_(max(decoding.temperature, 1e-30))
        top_p = None if decoding.top_p == 1 else decoding.top_p
        if decoding.top_k is None and top_p is None:
            return logits
        best, ids = logits.topk(min(decoding.top_k or logits.shape[1], logits.shape[1]), dim=1)
        if top_p is not None:
            share_of = best if decoding.rules.tempered else logits  # top-p after top-k, or of all the tokens
            mass = (best - share_of.logsumexp(1, keepdim=True)).exp_()
            best.masked_fill_(mass.cumsum(1).sub_(mass) > top_p, _NEVER)
        return torch.full_like(logits, _NEVER).scatter_(1, ids, best)

    def _draw(self, logits: Tensor, noise: Tensor) -> Tensor:
        """An exact draw from softmax(logits) by the Gumbel trick, in two stages: a group of tokens, then one of them.

        That takes 2 * sqrt(V) random numbers, not V: few enough to come from each prompt's own generator on the host.
        """
        group_size = self._group_size
        groups = pad(logits, (0, group_size * group_size - logits.shape[1]), value=_NEVER).view(
            -1, group_size, group_size
        )
        for_group, for_token = noise.narrow(1, 0, 2 * group_size).clamp_min(1e-30).log().chunk(2, dim=1)
        group = (groups.logsumexp(2) - for_group).argmax(1)
        within = groups.gather(1, group.view(-1, 1, 1).expand(-1, 1, group_size)).squeeze(1)
        return (group * group_size + (within - for_token).argmax(1)).clamp_max(logits.shape[1] - 1)

    def _score(self, logits: Tensor, candidates: Tensor) -> Tensor:
        if self._decoding.order == "entropy":
            p = logits.softmax(1)
            return (p + 1e-10).log_().mul_(p).sum(1)
        if self._decoding.order == "topk-margin":
            first, second = logits.softmax(1).topk(2, dim=1).values.unbind(1)
            return first - second
        # The log-odds rank positions as the probability does, but do not round to a tie when it is nearly 1.
        at = candidates.unsqueeze(1)
        own = logits.gather(1, at).squeeze(1)
        return own - logits.scatter_(1, at, _NEVER).logsumexp(1)


def scores_by_user(order: Order, logits: Tensor) -> tuple[Tensor, str | None]:
    """A user's scores for one prompt's open positions; or zeros, and what went wrong."""
    try:
        scores = torch.as_tensor(order.score(logits.clone()), dtype=torch.float32, device=logits.device)
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        file = frames[min(1, len(frames) - 1)].filename  # the user's, and not that of a library that they call
        line = [frame.lineno for frame in frames if frame.filename == file][-1]
        where = f" at {file}:{line}" if file != __file__ else ""
        return logits.new_zeros(len(logits)), f"The order {order} failed{where}: {type(error).__name__}: {error}"
    if scores.shape != logits.shape[:1]:
        fault = f"gave shape {list(scores.shape)} for {len(logits)} open positions: give one score for each"
        return logits.new_zeros(len(logits)), f"The order {order} {fault}."
    return scores, None


def best_of(scores: Tensor, rows: Tensor, ranks: Tensor, quotas: Tensor, width: int, commit: str | None) -> Tensor:
    """Which of the scores [R] are among their row's best `quotas[row]`. A `commit` rule may raise a quota.

    `rows` and `ranks` give each score's row and its index there, which is under `width`. Ties go to the leftmost.
    """
    cells = rows * width + ranks
    grid = scores.new_full((len(quotas) * width,), _NEVER)
    grid.index_copy_(0, cells, scores.nan_to_num(nan=_LAST, neginf=_LAST))
    best, order = grid.view(-1, width).sort(dim=1, descending=True, stable=True)
    if commit == "frechet":
        # The best n are all right with probability at least 1 - sum(doubts), and any other n tokens with at most the
        # largest doubt. They are written while the first bound leads the second by the margin.
        doubts = best.neg().sigmoid()
        quotas = quotas.maximum((doubts.cumsum(1) + doubts < 1 - _FRECHET_MARGIN).sum(1))
    return (order.argsort(dim=1) < quotas.unsqueeze(1)).flatten().index_select(0, cells)


def _log_odds_of(probability: float | None, strict: bool) -> float:
    """A threshold as a score. It is infinite where nothing can meet it."""
    if probability is None or (strict and probability == 1):
        return math.inf
    if probability == 0:
        return -math.inf
    # A float64 softmax rounds to 1 from odds of 2**53, which is where the published threshold of 1 is met.
    return math.log(probability) - math.log(max(1 - probability, 2**-53))
