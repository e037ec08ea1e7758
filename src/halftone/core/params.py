"""Reading params.yaml, and validating a block of it with errors that name the key."""

import copy
import difflib
import io
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from halftone.core.errors import HalftoneError

PARAMS_FILE = Path("params.yaml")

Params = dict[str, Any]

# The context for settings in a stored file, to which a later release may have added keys.
STORED = {"stored": True}

# For Annotated[Literal[...], AnyCase]: FP16 means fp16.
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def unknown_choice(kind: str, given: object, valid: list[str]) -> str:
    close = difflib.get_close_matches(str(given), valid, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {kind} {given!r}{hint}; valid choices: {', '.join(valid)}"


def _takes_bool(annotation: Any) -> bool:
    return annotation is bool or any(map(_takes_bool, get_args(annotation)))


class Settings(BaseModel):
    """A block of parameters: immutable, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_bad_keys(cls, block: Any, info: ValidationInfo) -> Any:
        if isinstance(block, Mapping):
            if info.context == STORED:
                block = {key: value for key, value in block.items() if key in cls.model_fields}
            for key in block:
                if key not in cls.model_fields:
                    reason = unknown_choice("key", key, list(cls.model_fields))
                    raise PydanticCustomError("bad_key", "{reason}", {"reason": reason, "key": key})
                if isinstance(block[key], bool) and not _takes_bool(cls.model_fields[key].annotation):
                    # pydantic would read it as 0 or 1.
                    reason = "should be a number or a word, not true or false"
                    raise PydanticCustomError("bad_key", "{reason}", {"reason": reason, "key": key})
        return block


SettingsT = TypeVar("SettingsT", bound=BaseModel)


@lru_cache(maxsize=4)
def _parsed(text: str | bytes) -> Any:
    return YAML(typ="safe").load(text)


def parse_yaml(text: str | bytes, source: str) -> Params:
    """With DVC's own parser, so that both read the same values."""
    try:
        content = copy.deepcopy(_parsed(text))
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        raise HalftoneError(f"{source}: {key} is given twice (line {error.problem_mark.line + 1})") from None
    except YAMLError as error:
        raise HalftoneError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise HalftoneError(f"{source} must hold `key: value` lines")
    return content


def yaml_text(content: Any) -> str:
    """As DVC writes it. Content from `editable_yaml` keeps its comments."""
    output = io.StringIO()
    YAML().dump(content, output)
    return output.getvalue()


def editable_yaml(text: str | bytes) -> Any:
    return YAML().load(text)


def overlay(base: Any, top: Any) -> Any:
    """Merge nested blocks. A block with another `name` is of another kind, and replaces its base."""
    if not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    if "name" in top and top["name"] != base.get("name"):
        return top
    return {**base, **{key: overlay(base.get(key), value) for key, value in top.items()}}


def load_params(path: Path = PARAMS_FILE) -> Params:
    if not path.is_file():
        raise HalftoneError(f"{path} not found: run this in a project's root (`halftone init DIR` makes one)")
    return parse_yaml(path.read_bytes(), str(path))


def params_text() -> str:
    """params.yaml with its comments, whatever its encoding and line ends."""
    load_params()
    return yaml_text(editable_yaml(PARAMS_FILE.read_bytes()))


def validate(
    schema: type[SettingsT], block: Any, key: str = "", source: str = str(PARAMS_FILE), context: Any = None
) -> SettingsT:
    """Parse `block`, which stands at the dotted `key` of the file `source`."""
    block = {} if block is None else block
    try:
        return schema.model_validate(block, context=context)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(problem, block, key) for problem in error.errors())
        raise HalftoneError(f"{source}: " + "\n  and ".join(problems)) from None


def _describe(problem: ErrorDetails, block: Any, key: str) -> str:
    path = [key] if key else []
    for part in problem["loc"]:
        # pydantic also lists the branches of unions, which are no keys of the user's.
        if (isinstance(block, Mapping) and part in block) or (
            isinstance(block, list) and isinstance(part, int)
        ):
            block = block[part]  # type: ignore[index]
            path.append(str(part))
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if problem["type"] == "missing":
        path.append(str(problem["loc"][-1]))
        message = "is missing"
    elif problem["type"] == "bad_key":
        path.append(str(problem["ctx"]["key"]))
    elif problem["type"] == "union_tag_invalid":
        path.append("name")
        valid = problem["ctx"]["expected_tags"].replace("'", "").split(", ")
        message = unknown_choice("name", problem["ctx"]["tag"], valid)
    elif not isinstance(problem["input"], Mapping):
        message += f" (got {problem['input']!r})"
    return f"{'.'.join(path)}: {message}" if path else message


def split_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise HalftoneError(f"-S {text}: write it as KEY=VALUE")
    return key.strip(), value.strip()


def leaves(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its dotted key."""
    for key, value in block.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_values(params: Params, values: Mapping[str, Any]) -> Params:
    """A copy, changed at these dotted keys."""
    changed = copy.deepcopy(params)
    for key, value in values.items():
        *parents, last = key.split(".")
        block = changed
        for parent in parents:
            if not isinstance(block.get(parent), dict):
                block[parent] = {}
            block = block[parent]
        block[last] = copy.deepcopy(value)
    return changed
