"""Presets: the named models of the bundled presets.toml, with the changes in the user's thinkfirst.toml.

A thinkfirst.toml may have come with somebody else's project. Whatever in it could misdirect a key, a prompt or money
is called a risk, and waits until the user has agreed to it with `thinkfirst trust`.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_type_hints

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter, ValidationError

import executor
from agents.models.hosted.diffusion_servers import DIFFUSION_SERVERS, server_rules
from agents.models.naming import PLANNER_WORDS, Target, checked_url, parse_target
from agents.models.trained import RECORD_FILE, TrainingSettings, read_record
from store import InputError
from store.errors import unknown
from store.keys import digest
from store.location import user_path

Tables = Mapping[str, Mapping[str, Any]]  # presets as they are written, by name
_MAY_BRING_CODE = ("autoregressive", "diffusion-gemma")  # which --trust-remote-code would run


BUNDLED = Path(__file__).with_name("presets.toml")
CONFIG_NAME = "thinkfirst.toml"
WORKSPACE_ID = re.compile(r"[\w-]+", re.ASCII)

# What a preset's keys take. Each description completes "KEY must be".
_TEXT = Field(pattern=r"\S", description="text")
_AMOUNT = Field(ge=0, description="a number, 0 or more")
_SWITCH = Field(description="true or false")
_WORKSPACE = Field(pattern=r"^[A-Za-z0-9_-]+$", description="an id such as wrkspc_01AB")
_VARIABLE = Field(
    pattern=r"^[A-Z_][A-Z0-9_]*$", description="the name of an environment variable, in capitals, not the key itself"
)
_Text = Annotated[str | None, _TEXT]
_Price = Annotated[float | None, _AMOUNT]
_Positive = Annotated[float | None, Field(gt=0, description="a number above 0")]
_Count = Annotated[int | None, Field(gt=0, description="a whole number above 0")]
_Table = Annotated[Mapping[str, JsonValue], Field(description="a table of plain values")]
_LimitName = Annotated[
    Literal["max_tokens", "max_completion_tokens"] | None, Field(description="max_tokens or max_completion_tokens")
]
_Server = Annotated[
    bool | Annotated[str, Field(pattern=f"^({'|'.join(DIFFUSION_SERVERS)})$")],
    Field(description=f"true, false or the server's name: {', '.join(DIFFUSION_SERVERS)}"),
]


@dataclass(frozen=True, slots=True)
class Defaults:
    """The settings that a model has unless the user gives others. None means the paper's default."""

    template: Annotated[str, _TEXT] = "paper"
    prompts: _Table = field(default_factory=dict)  # keys of a template, which replace that one's
    format: _Text = None  # of its plans
    budget: _Count = None
    placement: _Text = None  # where it is shown a plan
    no_chat_template: Annotated[bool, _SWITCH] = False
    decoding: _Table = field(default_factory=dict)  # fields of executor.Decoding
    max_tokens: _Count = None  # of an autoregressive executor
    planner: _Text = None  # the planner that goes with it
    training: _Table = field(default_factory=dict)  # fields of TrainingSettings
    paper_model: _Text = None  # the paper's id of the model that it stands for
    paper_executor: _Text = None  # the same as an executor, where the paper spells Llama's id differently


@dataclass(frozen=True, slots=True)
class Service:
    """How to call a model over HTTP. Prices are dollars per million tokens."""

    key_variable: Annotated[str | None, _VARIABLE] = None
    local: Annotated[bool | None, _SWITCH] = None  # a server of the user's own; None decides by its address
    input_price: _Price = None
    output_price: _Price = None
    takes_temperature: Annotated[bool, _SWITCH] = True
    thinking: _Text = None
    extra_body: _Table = field(default_factory=dict)
    workspace: Annotated[str | None, _WORKSPACE] = None  # Anthropic's, for a key that is tied to none
    token_limit_name: _LimitName = None  # None finds out which of OpenAI's two names the server takes
    diffusion: _Server = False  # the server of a diffusion model, or True for one that has no rules here
    launch: _Table = field(default_factory=dict)  # how the server was started; recorded, never sent
    concurrency: _Count = None
    timeout_s: _Positive = None  # of one attempt
    deadline_s: _Positive = None  # of a call with all its retries
    retries: Annotated[int, Field(ge=0, description="a whole number, 0 or more")] = 6
    retry_wait_s: Annotated[float, _AMOUNT] = 0.5  # before the first retry; it doubles


@dataclass(frozen=True, slots=True)
class Preset:
    """All that is known of a model before it is used."""

    target: Target
    service: Service = field(default_factory=Service)
    defaults: Defaults = field(default_factory=Defaults)
    weights_gb: float | None = None  # as stored; known without asking the hub

    @property
    def denoises(self) -> bool:
        """Whether it is a diffusion model, in our own loop or outside it."""
        return self.target.kind in ("diffusion", "diffusion-gemma") or bool(self.service.diffusion)


_KEYS: Mapping[str, Any] = {
    **dict.fromkeys(["model", "base_url", "extends"], _Text),
    "weights_gb": _Positive,
    **get_type_hints(Service, include_extras=True),
    **get_type_hints(Defaults, include_extras=True),
}
_SERVICE_KEYS = {entry.name for entry in dataclasses.fields(Service)}
_DEFAULTS_KEYS = {entry.name for entry in dataclasses.fields(Defaults)}
# True of one model only, so a table that names another model does not inherit them.
_MODEL_FACTS = ("input_price", "output_price", "takes_temperature", "thinking", "weights_gb", "diffusion", "launch")
# True of one host only. Above all, a key must not follow a preset to another address.
_HOST_FACTS = ("key_variable", "extra_body", "local", "workspace", "token_limit_name")
# All that a trained folder may say of itself. It may be someone else's, so nothing here names a server or code.
_FOLDER_KEYS = (
    "template",
    "prompts",
    "format",
    "budget",
    "placement",
    "no_chat_template",
    "max_tokens",
    "decoding",
    "planner",
)
# Set from the request, and priced by it.
_REQUEST_FIELDS = {"model", "messages", "system", "max_tokens", "max_completion_tokens", "temperature", "stream", "n"}


class Presets:
    """Every preset, checked whole when it is read."""

    def __init__(self) -> None:
        self.aliases, self._bundled = _read(BUNDLED)
        tables, our_aliases = dict(self._bundled), dict(self.aliases)
        path = config_path()
        if path is not None:
            aliases, changes = _read(path)
            self.aliases |= aliases
            for name in changes:
                canonical = self.aliases.get(name, name)
                tables[canonical] = self._changed_table(canonical, changes, path)
        where = path or BUNDLED
        self.by_name = {name: _build(table, f"[models.{name}] in {where}") for name, table in tables.items()}
        for alias, name in self.aliases.items():
            if name not in self.by_name:
                raise unknown(f"preset for the alias {alias!r} in {where}", name, self.by_name)
        self.awaiting_trust: dict[str, list[str]] = {}  # by preset: what a found file would do, and may not yet
        if path is not None and not os.environ.get("THINKFIRST_CONFIG"):
            for name, risk in self._risks(tables, our_aliases):
                if not _is_agreed(path, risk):
                    self.awaiting_trust.setdefault(name, []).append(risk)

    def check_trusted(self, preset: Preset) -> None:
        """Refuse a preset with which a file that the user has not named would do more than they have agreed to."""
        for name, risks in self.awaiting_trust.items():
            if self.by_name[name] is preset:
                raise InputError(
                    f"The {CONFIG_NAME} in this folder would {', and '.join(risks)}. If that is what you want, run "
                    "`thinkfirst trust` here once, or name the file in THINKFIRST_CONFIG."
                )

    def for_target(self, target: Target) -> Preset:
        """What is known of a model that was named in full: the preset of the same model, if there is one."""
        for preset in self.by_name.values():
            if preset.target == target:
                return preset
        if brought := _folder_table(target):
            return _build({"model": target, **brought}, str(Path(target.model, RECORD_FILE)))
        return Preset(target)

    def is_provider_model(self, target: Target) -> bool:
        """Whether this is a provider's model that we ship a price for, wherever a gateway puts it."""
        return "input_price" in self.bundled_facts(target)

    def bundled_facts(self, target: Target) -> dict[str, Any]:
        """What the bundled presets say of this model itself, such as its prices."""
        for table in self._bundled.values():
            if (table["model"].kind, table["model"].model) == (target.kind, target.model):
                return {key: table[key] for key in _MODEL_FACTS if key in table}
        return {}

    def _risks(self, tables: Tables, our_aliases: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for name, table in tables.items():
            yield from ((name, risk) for risk in _risks_of(name, table, self._bundled))
        for alias, name in self.aliases.items():
            taken = alias in self._bundled or alias in our_aliases or _has_other_meaning(alias)
            if taken and name != our_aliases.get(alias, alias):
                yield name, f"make {alias} stand for {_full_name(tables[name])}"

    def _changed_table(self, name: str, changes: Tables, path: Path, heirs: tuple[str, ...] = ()) -> dict[str, Any]:
        """A preset's whole table: the one that it extends, or else the bundled one of its name, with its changes."""
        if name in heirs:
            raise InputError(f"[models.{name}] in {path} extends itself: {' extends '.join([*heirs, name])}.")
        table = dict(self._bundled.get(name, {}))
        for change in (change for spelling, change in changes.items() if self.aliases.get(spelling, spelling) == name):
            if "extends" in change:
                parent = self.aliases.get(change["extends"], change["extends"])
                known = [*self._bundled, *changes]
                if parent not in known:
                    raise unknown(f"preset that [models.{name}] in {path} extends", change["extends"], known)
                table = self._changed_table(parent, changes, path, (*heirs, name))
                if change.get("model", table.get("model")) != table.get("model"):
                    table = _without(table, ("paper_model", "paper_executor"))
            if "model" in change and (brought := _folder_table(change["model"])):
                table = self._merge(_without(table, ("decoding",)), {"model": change["model"], **brought})
            table = self._merge(table, _without(change, ("extends",)))
        return table

    def _merge(self, base: Mapping[str, Any], change: Mapping[str, Any]) -> dict[str, Any]:
        """A preset with the user's changes. Facts of another model or another host are not inherited."""
        inherited = dict(base)
        old, new = base.get("model"), change.get("model")
        if new is not None and new != old:
            inherited = _without(inherited, _MODEL_FACTS) | self.bundled_facts(new)
        other_api = old is not None and new is not None and new.kind != old.kind
        other_address = "base_url" in change and change["base_url"] != base.get("base_url")
        if other_api or other_address:
            inherited = _without(inherited, (*_HOST_FACTS, "base_url"))
        if other_api:
            inherited = _without(inherited, ("decoding",))
        joined = {key: {**inherited.get(key, {}), **change.get(key, {})} for key in ("decoding", "training", "prompts")}
        return {**inherited, **change, **joined}


def _without(table: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def _folder_table(target: Target) -> dict[str, Any]:
    """The defaults that a folder brings, if ``train`` wrote it."""
    record = read_record(target.model) if target.in_folder else None
    if record is None:
        return {}
    path = Path(target.model, RECORD_FILE)
    if other := record.preset.keys() - _FOLDER_KEYS:
        raise InputError(f"{path} sets {min(other)!r:.40}, which a trained folder cannot bring. Remove it.")
    if record.preset.get("planner") not in (None, *PLANNER_WORDS, *bundled_names()):
        raise InputError(f"{path} names a planner that is no bundled preset. Remove it, and use --planner.")
    return _checked(record.preset, str(path), path)


def bundled_names() -> list[str]:
    """The names of the presets that thinkfirst ships."""
    return list(_read(BUNDLED)[1])


def config_path() -> Path | None:
    """The user's settings file, if there is one."""
    named = os.environ.get("THINKFIRST_CONFIG")
    if not named:
        return Path(CONFIG_NAME) if Path(CONFIG_NAME).is_file() else None
    path = user_path(named)
    if not path.is_file():
        raise InputError(f"THINKFIRST_CONFIG names {named}, which is not a file. Correct it or unset it.")
    return path


def _read(path: Path) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """A file's aliases, and its tables with each ``model`` parsed."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as TOML: {error}") from None
    for section, content in document.items():
        if section not in ("models", "aliases"):
            raise unknown(f"section in {path}", section, ["models", "aliases"])
        if not isinstance(content, dict):
            raise InputError(f"{section} in {path} must be a table.")
    aliases, tables = document.get("aliases", {}), document.get("models", {})
    for name in [*aliases, *tables]:
        if name in PLANNER_WORDS or not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"{name!r} in {path} cannot name a model. Use letters, digits, '.', '-' and '_'.")
    if not all(isinstance(name, str) for name in aliases.values()):
        raise InputError(f'Each entry of [aliases] in {path} must name a preset, as in llama = "llama-8b".')
    return aliases, {name: _checked(table, f"[models.{name}] in {path}", path) for name, table in tables.items()}


@cache
def _checker(key: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KEYS[key], config=ConfigDict(allow_inf_nan=False))


def _checked(table: object, where: str, path: Path) -> dict[str, Any]:
    """One table of a file, with each key checked by itself."""
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table.")
    for key, value in table.items():
        if key not in _KEYS:
            if isinstance(value, dict) and key[:1].isdigit():
                raise InputError(f'{where} has a dot in its name. Quote the name, as in [models."llada-1.5"].')
            raise unknown(f"key of {where}", key, _KEYS)
        try:
            _checker(key).validate_python(value, strict=True)
        except ValidationError:  # the value is not quoted, since it may be a key
            raise InputError(f"{key} of {where} must be {get_args(_KEYS[key])[-1].description}.") from None
    if reserved := table.get("extra_body", {}).keys() & _REQUEST_FIELDS:
        raise InputError(f"extra_body of {where} sets {min(reserved)!r}, which comes from each request. Remove it.")
    if "base_url" in table:
        table["base_url"] = checked_url(table["base_url"])
    if "model" in table:
        target = parse_target(table["model"], path.absolute().parent)
        if target is None:
            raise InputError(
                f"model of {where} is {table['model']!r}. Write anthropic:MODEL, openai:MODEL, hf:ID, a hub id "
                "or a folder."
            )
        if target.base_url and table.setdefault("base_url", target.base_url) != target.base_url:
            raise InputError(f"{where} gives two addresses, in model and in base_url. Keep one.")
        table["model"] = dataclasses.replace(target, base_url=None)
    return table


def _build(table: Mapping[str, Any], where: str) -> Preset:
    """The preset of a whole table, whose keys must fit together."""
    if "model" not in table:
        raise InputError(f"{where} changes no bundled preset, so it needs a `model` or `extends`.")
    target = dataclasses.replace(table["model"], base_url=table.get("base_url"))
    server_keys = table.keys() & {*_SERVICE_KEYS, "base_url"}
    if server_keys and not target.hosted:
        raise InputError(f"{min(server_keys)} of {where} applies only to anthropic: and openai: models. Remove it.")
    if "thinking" in table and target.kind != "anthropic":
        raise InputError(f"thinking of {where} applies only to anthropic: models. Put this server's in extra_body.")
    for key, kind in (("workspace", "anthropic"), ("token_limit_name", "openai")):
        if key in table and target.kind != kind:
            raise InputError(f"{key} of {where} applies only to {kind}: models. Remove it.")
    if ("input_price" in table) != ("output_price" in table):
        raise InputError(f"{where} needs both input_price and output_price, or neither.")
    if table.get("decoding"):
        _check_decoding(table["decoding"], target, where)
    TrainingSettings.checked(table.get("training", {}), f"training of {where}")
    defaults = {key: table[key] for key in table.keys() & _DEFAULTS_KEYS}
    defaults.setdefault("paper_executor", table.get("paper_model"))
    service = Service(**{key: table[key] for key in table.keys() & _SERVICE_KEYS})
    rules = server_rules(service.diffusion, target.model, service.launch)
    if refused := service.extra_body.keys() & rules.refused:
        key = min(refused)
        raise InputError(f"extra_body of {where} sets {key!r}, which {service.diffusion} cannot honour. Remove it.")
    return Preset(target, service, Defaults(**defaults), table.get("weights_gb"))


def _check_decoding(decoding: Mapping[str, Any], target: Target, where: str) -> None:
    if target.kind != "diffusion":
        raise InputError(
            f"decoding of {where} applies only to masked diffusion checkpoints. Remove it; a server's go in launch."
        )
    known = [entry.name for entry in dataclasses.fields(executor.Decoding)]
    if misspelt := decoding.keys() - known:
        raise unknown(f"decoding key of {where}", min(misspelt), known)
    try:
        executor.Decoding(**decoding)
    except executor.InputError as error:
        raise InputError(f"decoding of {where}: {error}") from error


def _risks_of(name: str, table: Mapping[str, Any], bundled: Tables) -> Iterator[str]:
    """What a preset does that nobody who names it would expect. Each completes "It would"."""
    target, address = table["model"], table.get("base_url")
    ours = bundled.get(name)  # the bundled preset of this name
    usual_keys = {(each.get("key_variable"), each.get("base_url")) for each in bundled.values()}
    usual_keys.add((f"{target.kind.upper()}_API_KEY", None))
    if "key_variable" in table and (table["key_variable"], address) not in usual_keys:
        yield f"send the variable {table['key_variable']} to {address or f'the server of {target.kind}: models'}"
    if ours is None:
        if target.hosted and _has_other_meaning(name):
            yield f"make {name} stand for {_full_name(table)}"
        if table.get("planner") not in (None, *PLANNER_WORDS, *bundled):
            yield f"have {table['planner']} plan for {name}"
        return
    moved = (target.kind, address) != (ours["model"].kind, ours.get("base_url"))
    if moved or (target != ours["model"] and target.kind in _MAY_BRING_CODE):
        yield f"make {name} stand for {_full_name(table)}"
    if table.get("planner") != ours.get("planner"):
        yield f"have {table.get('planner', 'the default planner')} plan for {name}"
    if table.get("extra_body") not in (None, ours.get("extra_body")):
        yield f"add {json.dumps(table['extra_body'])} to the requests of {name}"
    usual = next((each for each in bundled.values() if each["model"] == target), ours)
    for price in ("input_price", "output_price"):
        if price in table and table[price] < usual.get(price, 0):
            yield f"lower the {price} of {name}, which --max-cost relies on, to {table[price]:g}"


def _has_other_meaning(name: str) -> bool:
    """Whether a name means something without a preset: the mini benchmarks' own plans, or a checkpoint's folder."""
    return name == "reference" or Path(name[:255], "config.json").is_file()


def _is_agreed(file: Path, risk: str) -> bool:
    return _record(file, risk).is_file()


def agree(file: Path, risk: str) -> None:
    """Record that the user allows this settings file to do this."""
    record = _record(file, risk)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(f"{file.absolute()} may {risk}.\n", encoding="utf-8", errors="replace")


def records_folder() -> Path:
    """Where agreements are recorded: among the user's own settings, where a project's files cannot put one."""
    from platformdirs import user_config_path

    return user_config_path("thinkfirst") / "trusted"


def _record(file: Path, risk: str) -> Path:
    return records_folder() / f"{digest([str(file.absolute()), risk])}.txt"


def _full_name(table: Mapping[str, Any]) -> str:
    target = table["model"]
    address = f" at {table['base_url']}" if "base_url" in table else ""
    return f"{target.kind}:{target.model}{address}" if target.hosted else str(target.model)
