"""What to run: the options of `farm run`, which sweeps and the API spell the same way."""

import re
from typing import Annotated, Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.config.files import suggest
from orchestrator.model.environment import CUDA_MAJORS, EARLIEST, EVERY_DRIVER, LATEST, PLATFORMS, TOOLKIT_MODES, Mode
from orchestrator.model.suite import Shards, Variables
from orchestrator.model.value import Value

AUTO = "auto"
"""The backend that leaves the choice to the farm."""
MAX_GPUS = 1024
_SPELLINGS = {"suite": "suites", "variables": "variable", "pins": "pin", "host_labels": "host_label"}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _axis(value: Any) -> Any:
    """`"a,b"`, `["a", "b"]` and `13` all name values of an axis."""
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, bool | dict | list | None) for item in items):
        raise ValueError(f'should be a name or a list of names, such as ["a", "b"], not {value!r:.80}')
    words = [word.strip() for item in items for word in str(item).split(",")]
    if items and not any(words):
        raise ValueError("is empty; give a value or leave it out")
    return list(dict.fromkeys(filter(None, words)))


def _lowered(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word.lower() for word in words))


def _from(*every: str, apart: tuple[str, ...] = ()) -> AfterValidator:
    """`all` stands for `every`, without those that are `apart`."""
    known = (*every, *apart)

    def check(words: tuple[str, ...]) -> tuple[str, ...]:
        for word in words:
            if word not in (*known, "all"):
                raise ValueError(f"unknown value {word!r}; {suggest(word, [*known, 'all'])}")
        return (*every, *(word for word in words if word in apart)) if "all" in words else words

    return AfterValidator(check)


def _cuda_versions(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if word != "all" and not re.fullmatch(rf"({'|'.join(CUDA_MAJORS)})(\.[0-9]{{1,2}}){{0,2}}", word):
            hint = f"use {', '.join(CUDA_MAJORS)}, all, a minor like 13.0 or a patch release like 12.9.1"
            raise ValueError(f"unknown CUDA version {word!r}; {hint}")
    return tuple(dict.fromkeys(version for word in words for version in (CUDA_MAJORS if word == "all" else [word])))


def _python_minors(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if not re.fullmatch(r"3\.[1-9][0-9]|3\.(1[3-9]|[2-9][0-9])t", word):
            raise ValueError(
                f'{word!r} is no Python minor from "3.10" on, or free-threaded from "3.13t" on; '
                "in TOML, write it in quotes"
            )
    return words


def _gpu_counts(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if not re.fullmatch(r"[1-9][0-9]{0,3}", word) or int(word) > MAX_GPUS:
            raise ValueError(
                f"{word!r:.80} is no count from 1 to {MAX_GPUS}; gpu names a model, and no-gpu asks for none"
            )
    return words


def _drivers(value: Any) -> list[str]:
    if any(isinstance(item, float) for item in (value if isinstance(value, list) else [value])):
        raise ValueError("write a version in quotes, since a number loses its last zero")
    words = [word.lower() for word in _axis(value)]
    for word in words:
        if word not in (LATEST, EARLIEST, EVERY_DRIVER) and not re.fullmatch(
            r"r?[1-9][0-9]{2}(\.[0-9]{1,4}){0,2}", word
        ):
            hint = f"give a branch like 580, a version like 580.65.06, {LATEST}, {EARLIEST} or {EVERY_DRIVER}"
            raise ValueError(f"unknown driver {word!r:.80}; {hint}")
    return list(dict.fromkeys(word.removeprefix("r") for word in words))


def _labels(words: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", word):
            raise ValueError(f"{word!r:.80} is no label; use up to 100 ASCII letters, digits, _, . or -")
    return tuple(sorted({word.lower() for word in words}))


def _variables(value: Any) -> Any:
    """A table, or words like `NAME=VALUE`."""
    if isinstance(value := _listed(value), list | tuple):
        words, value = value, {}
        for word in words:
            name, equals, text = str(word).partition("=")
            if not equals:
                raise ValueError(f"{word!r:.80} should be NAME=VALUE")
            if value.setdefault(name, text) != text:
                raise ValueError(f"two values for {name:.80}; give one, or a row of a sweep for each")
    if not isinstance(value, dict):
        return value
    if leased := {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"} & value.keys():
        raise ValueError(f"{min(leased)} is the farm's, which leases GPUs; choose them with gpu and gpus")
    return {name: str(text) if type(text) is int else text for name, text in value.items()}


def _pins(words: tuple[str, ...]) -> tuple[str, ...]:
    """In one spelling and order, since they become part of an environment's name."""
    pins: dict[str, str] = {}
    for word in words:
        try:
            pin = Requirement(word)
        except InvalidRequirement:
            pin = None
        if pin is None or pin.url or word.endswith(".whl"):
            raise ValueError("give a package and its versions, like numpy==2.3.1; files and folders go under with")
        pin.name = canonicalize_name(pin.name)
        if pins.setdefault(pin.name, str(pin)) != str(pin):
            raise ValueError(f"two pins for {pin.name}; give one, or a row of a sweep for each")
    return tuple(sorted(pins.values()))


def _sources(value: Any) -> Any:
    if not isinstance(value := _listed(value), list | tuple):
        return value
    sources: dict[str, str] = {}
    for item in value:
        suite, _, path = str(item).partition("=")
        if not suite or not path:
            raise ValueError(f"{item!r} should be SUITE=PATH")
        if sources.setdefault(suite, path) != path:
            raise ValueError(f"two paths for {suite}; give one")
    return sources


Axis = Annotated[tuple[str, ...], BeforeValidator(_axis)]
Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]
AnyCaseAxis = Annotated[Axis, AfterValidator(_lowered)]
Labels = Annotated[Axis, AfterValidator(_labels)]


class Matrix(Value):
    """The choices that the `[defaults]` table of farm.toml can preset."""

    suites: Words = ()
    mode: Annotated[AnyCaseAxis, _from(*map(str, TOOLKIT_MODES), apart=(Mode.NONE.value,))] = ()
    cu: Annotated[AnyCaseAxis, AfterValidator(_cuda_versions)] = ()
    python_version: Annotated[AnyCaseAxis, AfterValidator(_python_minors)] = ()
    platform: Annotated[AnyCaseAxis, _from(*PLATFORMS)] = ()
    gpu: Axis = ()
    """Parts of GPU model names; each makes an environment of its own."""
    driver: Annotated[tuple[str, ...], BeforeValidator(_drivers)] = ()
    backend: Annotated[str, AfterValidator(str.lower)] = AUTO
    """`backends.registry` checks it."""


class Choices(Matrix):
    variant: Axis = ()
    gpus: Annotated[Axis, AfterValidator(_gpu_counts)] = ()
    """How many GPUs a job gets, where its suite needs any."""
    shards: Shards | None = None
    """In place of the suite's own."""
    host: Axis = ()
    host_label: Labels = ()
    """A host must have them all."""
    variable: Annotated[Variables, BeforeValidator(_variables)] = Field(default_factory=dict)
    pin: Annotated[Words, AfterValidator(_pins)] = ()
    no_gpu: bool = False
    source: Annotated[dict[str, str], BeforeValidator(_sources)] = Field(default_factory=dict)
    with_: Words = Field(default=(), alias="with")
    without: Words = ()
    python: str | None = None
    env: str | None = None
    args: Words = ()
    """For pytest."""
    refresh: bool = False
    cold: bool = False
    branch: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_option_spellings(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        spellings: dict[str, str] = {}
        for key in table:
            name = key.replace("-", "_")
            if (first := spellings.setdefault(_SPELLINGS.get(name, name), key)) != key:
                raise ValueError(f"{first} and {key} are the same choice; give one of them")
        return {name: table[key] for name, key in spellings.items()}

    @model_validator(mode="after")
    def _interpreter_is_used_as_it_is(self) -> Self:
        if (self.python is None) != (self.env is None):
            raise ValueError("--python PATH and --env NAME go together: the name keeps that interpreter's history")
        built = {
            "--mode": self.mode,
            "--cu": self.cu,
            "--python-version": self.python_version,
            "--platform": self.platform,
            "--with": self.with_,
            "--without": self.without,
            "--pin": self.pin,
        }
        if self.python is not None and (clash := next((option for option, given in built.items() if given), None)):
            raise ValueError(f"{clash} doesn't go with --python, which installs nothing; drop one of them")
        if self.env is not None and (len(self.driver) > 1 or EVERY_DRIVER in self.driver):
            raise ValueError("an --env name holds no driver; give one --driver, and each driver a name of its own")
        return self

    def over(self, defaults: Matrix) -> Self:
        presets = defaults.model_fields_set - self.model_fields_set
        if self.python is not None:
            presets &= {"suites"}
        return self.model_copy(update={key: getattr(defaults, key) for key in presets})
