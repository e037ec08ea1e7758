"""Reading params.yaml, and validating a block of it with errors that name the key."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from halftone.core.errors import HalftoneError

PARAMS_FILE = Path("params.yaml")

Params = dict[str, Any]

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
    def _refuse_bad_keys(cls, block: Any) -> Any:
        if isinstance(block, Mapping):
            for key in block:
                if key not in cls.model_fields:
                    reason = unknown_choice("key", key, list(cls.model_fields))
                    raise PydanticCustomError("bad_key", "{reason}", {"reason": reason, "key": key})
                if isinstance(block[key], bool) and not _takes_bool(cls.model_fields[key].annotation):
                    # pydantic would read it as 0 or 1.
                    reason = "should be a number or a word, not true or false (nor yes, no, on, off)"
                    raise PydanticCustomError("bad_key", "{reason}", {"reason": reason, "key": key})
        return block


SettingsT = TypeVar("SettingsT", bound=BaseModel)


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    """Reads as DVC does, where PyYAML differs: `1e-5` is a number, and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        for position, key in enumerate(keys):
            if key in keys[:position]:
                raise yaml.YAMLError(
                    f"{key} is given twice (line {node.value[position][0].start_mark.line + 1})"
                )
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_yaml(text: str | bytes, source: str) -> Params:
    try:
        content = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise HalftoneError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise HalftoneError(f"{source} must hold `key: value` lines")
    return content


def load_params(path: Path = PARAMS_FILE) -> Params:
    if not path.is_file():
        raise HalftoneError(f"{path} not found: run this in a project's root (`halftone init DIR` makes one)")
    return parse_yaml(path.read_bytes(), str(path))


def validate(schema: type[SettingsT], block: Any, key: str = "", source: str = str(PARAMS_FILE)) -> SettingsT:
    """Parse `block`, which stands at the dotted `key` of the file `source`."""
    block = {} if block is None else block
    try:
        return schema.model_validate(block)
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
