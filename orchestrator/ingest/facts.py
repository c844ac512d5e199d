"""Reads the facts file that `farm probe` prints."""

import json
import re
from functools import cache
from pathlib import Path
from typing import cast

from pydantic import TypeAdapter

from orchestrator.ingest.limits import FACTS_BYTES, MIB
from orchestrator.ingest.text import decode, parse_json, storable
from orchestrator.model.environment import environment_from_facts
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts

_FORMAT = 1
_TELLING_KEYS = [re.compile(rf'"{key}"\s*:') for key in ("os", "arch", "python", "(?:gpus|simulator|libraries)")]


@cache
def _shape() -> TypeAdapter[Facts]:
    return TypeAdapter(Facts)


def read_facts(path: Path) -> Facts:
    try:
        with path.open("rb") as file:
            content = file.read(FACTS_BYTES + 1)
        if len(content) > FACTS_BYTES:
            raise BadInput(f"past the limit of {FACTS_BYTES // MIB} MiB for a facts file; write one with `farm probe`")
        return parse_facts(decode(content))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def is_facts_file(name: str, text: str) -> bool:
    """The name counts too, so that a cut facts file is refused and not passed over."""
    if name.endswith("facts.json"):
        return True
    if len(text) > FACTS_BYTES or not text.lstrip().startswith("{") or '"nodeid"' in text:
        return False
    return all(key.search(text) for key in _TELLING_KEYS)


def parse_facts(text: str) -> Facts:
    facts = parse_json(text, _shape(), "facts file")
    if not facts and '"' in text:
        raise BadInput("not a facts file: it has none of the keys, such as os or gpus; write one with `farm probe`")
    if facts.get("format", _FORMAT) > _FORMAT:
        raise BadInput(f"its format is newer than {_FORMAT}, which this farm reads; upgrade cuda-farm")
    spelled = json.dumps(facts, ensure_ascii=False)
    if storable(spelled) != spelled or "\\u0000" in spelled:
        raise BadInput("a value holds a NUL or half a Unicode character; write the file again with `farm probe`")
    return facts


def common_facts(shards: list[Facts]) -> Facts | None:
    """Shards can run on different machines of one kind. What they disagree on is unknown."""
    if len(shards) <= 1:
        return shards[0] if shards else None
    if len({environment_from_facts("", facts) for facts in shards}) > 1:
        raise BadInput("its facts files show different platforms, Pythons or GPUs; import each environment by itself")
    for gpu in (gpu for facts in shards for gpu in facts.get("gpus", ())):
        gpu.pop("uuid", None)
    first, *others = shards
    return cast(Facts, {key: value for key, value in first.items() if all(other.get(key) == value for other in others)})
