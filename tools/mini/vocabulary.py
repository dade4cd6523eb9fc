"""The tokenizer: a token for each word, name and number of mini-math, and one for each byte, so any text encodes."""

import re
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from agents.data.mini_math import benchmarks, wording
from agents.data.mini_math.generator import LARGEST

START, END_OF_TEXT, END_OF_TURN, MASK = "<|startoftext|>", "<|endoftext|>", "<|eot_id|>", "<|mdm_mask|>"
CONTEXT = 1024
NUMBERS = tuple(str(number) for number in range(LARGEST + 1))

_CHAT_TEMPLATE = "{{- bos_token -}}{%- for m in messages -%}{{- (m.content | trim) ~ '<|eot_id|>' -}}{%- endfor -%}"
_PROMPT_PIECES = (
    *("Solve:", "\n\nPlan:\n", "\n\nSolution:", "<reasoning>", "\n\nBe wrong."),
    *("\n\nStrategy:", "\n\nOutline:", "\n\nConstraints:", "\n\nHybrid plan:"),
)
_SET_PHRASES = (
    *(" How many", " as many", " times as many", " years old", " What is the number of", " in the end", " at first"),
    *(" Compared with", " starts with", " ends up with", " picks up", " to a friend", " equal shares of", " half of"),
)
_SPELLINGS = {NUMBERS: ("{}", " {}"), wording.NAMES: (" {}", " {}:", " {}'s", " to {}")}


def stems() -> dict[str, tuple[str, str]]:
    """For each spelling of a name or number, its stem and its pattern: " to Ben" is "Ben" in " to {}"."""
    return {
        pattern.format(stem): (stem, pattern)
        for group, patterns in _SPELLINGS.items()
        for stem in group
        for pattern in patterns
    }


def build_tokenizer() -> Any:
    """A byte-level tokenizer that splits a text into the fewest pieces."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [*stems(), *_words(), *_SET_PHRASES, *_PROMPT_PIECES, *benchmarks.PHRASES]
    spelled = [*sorted(to_bytes.alphabet()), *(to_bytes.pre_tokenize_str(piece)[0][0] for piece in pieces)]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in dict.fromkeys(spelled)]))
    tokenizer.pre_tokenizer, tokenizer.decoder = to_bytes, decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END_OF_TEXT, END_OF_TURN, MASK])
    return PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=tokenizer,
        bos_token=START,
        eos_token=END_OF_TEXT,
        pad_token=END_OF_TEXT,
        chat_template=_CHAT_TEMPLATE,
        model_max_length=CONTEXT,
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
    )


def _words() -> list[str]:
    phrasings = [
        *(phrasing for table in (wording.EVENTS, wording.RELATIONS) for group in table.values() for phrasing in group),
        *(*wording.HOLDINGS, *wording.OPENINGS, wording.AGE, wording.EATING, *wording.LINKS),
        *(*wording.STORY_QUESTIONS, *wording.RELATION_QUESTIONS, *wording.BRIEF_QUESTIONS, wording.IMPERSONAL_QUESTION),
        *(*wording.ITEMS, *wording.SINGULAR.values(), "She she her He he his and"),
    ]
    return sorted({f" {word}" for word in re.findall(r"[A-Za-z]+", re.sub(r"\{\w+\}", "", " ".join(phrasings)))})
