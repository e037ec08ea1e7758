"""JSON files that carry their format's version."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from halftone.core.errors import HalftoneError
from halftone.core.files import write_json


class Versioned(BaseModel):
    """To change a format, raise its VERSION and convert older content in `migrate`."""

    VERSION: ClassVar[int] = 1

    @classmethod
    def migrate(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        return content

    @classmethod
    def parse(cls, text: str | bytes, source: str) -> Self:
        try:
            content = json.loads(text)
            version = int(content.pop("format_version"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise HalftoneError(f"{source} is damaged, or was not written by Halftone") from None
        if version > cls.VERSION:
            raise HalftoneError(
                f"{source} has format version {version}, but this Halftone reads {cls.VERSION}: upgrade it"
            )
        try:
            return cls.model_validate(cls.migrate(content, version))
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            raise HalftoneError(f"{source} is damaged: {where}: {problem['msg']}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise HalftoneError(f"{path} not found: `dvc repro` makes it, `dvc pull` fetches it")
        return cls.parse(path.read_bytes(), str(path))

    def content(self) -> dict[str, Any]:
        return {"format_version": self.VERSION, **self.model_dump(mode="json")}

    def save(self, path: Path) -> None:
        write_json(path, self.content())
