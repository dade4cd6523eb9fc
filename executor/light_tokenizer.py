"""A tokenizer.json and its chat template, read without `transformers`, whose import takes seconds.

Only files that `transformers` would take just as they are are read here. It still loads any that it would complete or
repair, so both ways give the same prompts and ids.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import tokenizers
from jinja2 import meta, sandbox, utils

from executor.errors import InputError
from executor.files import read_json

_GENERIC = ("PreTrainedTokenizerFast", "TokenizersBackend")
_QWEN = ("Qwen2Tokenizer", "DreamTokenizer")
_QWEN_DEFAULTS = dict.fromkeys(("unk_token", "eos_token", "pad_token"), "<|endoftext|>")
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_REPAIRS = (
    "add_prefix_space",
    "fast_tokenizer_files",
    "fix_mistral_regex",
    "model_specific_special_tokens",
    "split_special_tokens",
)
_LEGACY_FILES = ("special_tokens_map.json", "added_tokens.json")
_FUNCTIONS_LEFT_OUT = {"cycler", "dict", "joiner", "lipsum", "strftime_now"}


class LightTokenizer:
    """The part of a `transformers` tokenizer that encodes a prompt and decodes a reply, under the same names."""

    def __init__(self, backend: Any, template: str, named: Mapping[str, str], extra: Sequence[str]) -> None:
        self._backend, self._named, self._template = backend, named, _compile(template)
        self.chat_template = template
        self.added_tokens_decoder: dict[int, Any] = backend.get_added_tokens_decoder()
        ids = {token.content: index for index, token in self.added_tokens_decoder.items() if token.special}
        self.all_special_ids = [ids[token] for token in dict.fromkeys([*named.values(), *extra])]
        self.eos_token_id, self.sep_token_id, self.mask_token_id, self.unk_token_id = (
            ids.get(named.get(f"{role}_token")) for role in ("eos", "sep", "mask", "unk")
        )
        self._size: int = backend.get_vocab_size()

    def __len__(self) -> int:
        return self._size

    def __call__(self, text: str, *, add_special_tokens: bool, split_special_tokens: bool, **_: bool) -> dict[str, Any]:
        self._backend.encode_special_tokens = split_special_tokens
        encoded = self._backend.encode(text, add_special_tokens=add_special_tokens)
        return {"input_ids": encoded.ids, "offset_mapping": encoded.offsets}

    def decode(self, token_ids: Sequence[int], *, skip_special_tokens: bool, **_: bool) -> str:
        return str(self._backend.decode(list(token_ids), skip_special_tokens=skip_special_tokens))

    def apply_chat_template(self, messages: Sequence[Mapping[str, str]], *, tokenize: bool, **variables: Any) -> str:
        assert not tokenize
        return self._template.render({"tools": None, "documents": None, **self._named, **variables}, messages=messages)


def read_light_tokenizer(folder: Path) -> LightTokenizer | None:
    """None where the files need `transformers`, if only to say what is wrong with them."""
    try:
        settings = read_json(folder / "tokenizer_config.json")
        own_file = folder / "chat_template.jinja"
        template = own_file.read_text("utf-8") if own_file.is_file() else settings.get("chat_template")
        kind = settings.get("tokenizer_class")
        legacy = "added_tokens_decoder" not in settings and any((folder / name).is_file() for name in _LEGACY_FILES)
        if kind not in _GENERIC + _QWEN or legacy or any(map(settings.get, _REPAIRS)) or not isinstance(template, str):
            return None
        backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        if not (template and _agrees(backend, settings) and (kind in _GENERIC or _is_qwen(backend))):
            return None
        backend.no_truncation()
        stated = _QWEN_DEFAULTS | settings if kind in _QWEN else settings
        named = {
            key: _content(value)
            for key, value in stated.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
        if isinstance(extra, dict):
            return None
        extra = [_content(token) for token in extra]
        if kind in _QWEN:  # its class makes special whatever has a role, such as SDAR's mask
            held = {token.content for token in backend.get_added_tokens_decoder().values()} & {*named.values(), *extra}
            backend.add_tokens([tokenizers.AddedToken(token, special=True) for token in held])
        return LightTokenizer(backend, template, named, extra)
    except Exception:  # the tokenizers library raises plain Exception
        return None


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _state(part: Any) -> Any:
    return part and json.loads(part.__getstate__())


def _agrees(backend: Any, settings: Mapping[str, Any]) -> bool:
    """Whether the settings add no token to the file's, and offsets do not hang on a part that may be replaced.

    Qwen's class takes its added tokens from the settings alone, and any class takes a pad token from the file.
    """
    added = {str(index): token.__getstate__() for index, token in backend.get_added_tokens_decoder().items()}
    stated = settings.get("added_tokens_decoder", added)
    return (
        all(added.get(index) == token for index, token in stated.items())
        and (len(stated) == len(added) or settings["tokenizer_class"] not in _QWEN)
        and backend.padding is None
        and '"trim_offsets": true' not in json.dumps(_state(backend.post_processor))
    )


def _is_qwen(backend: Any) -> bool:
    """Whether the file's pipeline is the one that Qwen's class would put in its place."""
    model, (words, to_bytes) = backend.model, _state(backend.pre_tokenizer)["pretokenizers"]
    unusual = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    return (
        not any(getattr(model, option) for option in (*unusual, "ignore_merges"))
        and words == {"type": "Split", "pattern": {"Regex": _QWEN_WORDS}, "behavior": "Isolated", "invert": False}
        and (to_bytes["type"], to_bytes["add_prefix_space"], to_bytes["use_regex"]) == ("ByteLevel", False, False)
        and (_state(backend.normalizer)["type"], _state(backend.decoder)["type"]) == ("NFC", "ByteLevel")
    )


class _PublicNamespace(utils.Namespace):
    """A template is a stranger's code, so it may not give an object the attributes that Python itself looks up."""

    def __init__(self, **values: Any) -> None:
        super().__init__()
        for name, value in values.items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise sandbox.SecurityError(f"A chat template may not set {name!r}.")  # type: ignore[attr-defined]
        super().__setitem__(name, value)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _compile(template: str) -> jinja2.Template:
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals = {
        "range": sandbox.safe_range,
        "namespace": _PublicNamespace,
        "raise_exception": _refuse,
    }
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    if missing := meta.find_undeclared_variables(environment.parse(template)) & _FUNCTIONS_LEFT_OUT:
        raise InputError(f"The chat template calls {min(missing)}.")
    return environment.from_string(template)
