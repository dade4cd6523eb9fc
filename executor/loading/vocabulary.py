"""A checkpoint's tokenizer, and the ids that the denoising loop treats specially."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from executor.decoding import SAMPLERS
from executor.errors import InputError, first_line
from executor.loading.files import read_json
from executor.network.families import FAMILIES, family_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_END_OF_TURN = ("<|eot_id|>", "<|im_end|>", "<|role_end|>")
_MASKS = ("<|mask|>", "<|MASK|>")  # for a tokenizer that has the token, and does not say that it is the mask


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The ids that have a role in denoising."""

    size: int  # ids from here up are spare rows of the embedding, and decode to nothing
    mask_id: int
    eos_id: int
    end_ids: tuple[int, ...]  # end of text and end of turn
    control_ids: tuple[int, ...] = ()  # delete and split, which a sampler obeys and never leaves in the text


def has_tokenizer(folder: Path) -> bool:
    """Whether the folder holds a vocabulary in any of the usual layouts."""
    if any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json", "vocab.txt")):
        return True
    return any(folder.glob("*.model"))


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Keep transformers' progress bars, and its warnings about model types that it does not know, off the terminal."""
    from transformers.utils import logging

    controls: Any = logging
    verbosity, bars = controls.get_verbosity(), controls.is_progress_bar_enabled()
    controls.set_verbosity_error()
    controls.disable_progress_bar()
    try:
        yield
    finally:
        controls.set_verbosity(verbosity)
        if bars:
            controls.enable_progress_bar()


def load_tokenizer(name: str, folder: Path) -> "PreTrainedTokenizerBase":
    """The tokenizer in a folder, with stock classes only."""
    if not has_tokenizer(folder):  # transformers would build an empty one
        raise InputError(f"{name} has no tokenizer files: copy them from the checkpoint that it was trained from.")
    import transformers

    settings = folder / "tokenizer_config.json"
    stated = read_json(settings).get("tokenizer_class") if settings.is_file() else None
    # Dream's own class is remote code, and Qwen2's gives the same ids. Naming a class also spares the slow Auto import.
    stock = {
        "DreamTokenizer": "Qwen2Tokenizer",
        "Qwen2Tokenizer": "Qwen2Tokenizer",
        "PreTrainedTokenizerFast": "PreTrainedTokenizerFast",
    }
    loader = getattr(transformers, stock.get(str(stated), "AutoTokenizer"))
    try:
        with quiet_transformers():
            tokenizer: PreTrainedTokenizerBase = loader.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # the tokenizers library raises plain Exception
        raise InputError(
            f"The tokenizer of {name} cannot be loaded ({first_line(error)}): download or copy its files again."
        ) from error
    tokenizer.model_max_length = int(1e30)  # the context is checked with the canvas, and with a clearer message
    return tokenizer


def read_vocabulary(
    name: str, config: Mapping[str, Any], tokenizer: "PreTrainedTokenizerBase", rows: int
) -> Vocabulary:
    """Find the special ids. LLaDA states its mask only in the config, and Qwen3 only in the tokenizer."""

    def first_valid(what: str, *candidates: object) -> int:
        for candidate in candidates:
            if isinstance(candidate, int) and 0 <= candidate < rows:
                return candidate
        raise InputError(f"{name} names no {what} token within its {rows} ids: set {what}_token_id in its config.json.")

    if len(tokenizer) > rows:
        raise InputError(
            f"The tokenizer of {name} has {len(tokenizer)} tokens but its embedding only {rows} rows: "
            "use the tokenizer that the model was trained with."
        )
    eos_id = first_valid("eos", tokenizer.eos_token_id, tokenizer.sep_token_id, config.get("eos_token_id"))
    added = {str(token): index for index, token in tokenizer.added_tokens_decoder.items()}
    mask_id = first_valid("mask", config.get("mask_token_id"), tokenizer.mask_token_id, *map(added.get, _MASKS))
    family = FAMILIES[family_of(config)]
    controls = ("delete", "split") if any(SAMPLERS[sampler].resizes for sampler in family.samplers) else ()
    control_ids = tuple(first_valid(what, config.get(f"{what}_token_id")) for what in controls)
    end_ids = {eos_id, *(added[token] for token in (*_END_OF_TURN, *family.end_tokens) if token in added)}
    if family.samplers and isinstance(stated := config.get("eos_token_id"), int | list):
        # A base model may share its chat sibling's tokenizer, and end with another token.
        end_ids |= {first_valid("eos", each, eos_id) for each in (stated if isinstance(stated, list) else [stated])}
    return Vocabulary(len(tokenizer), mask_id, eos_id, tuple(sorted(end_ids)), control_ids)
