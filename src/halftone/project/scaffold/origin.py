"""`.halftone.json`: what Halftone put into a project, so that an upgrade can tell what its owner changed."""

from importlib import metadata
from pathlib import Path
from typing import Self

from halftone.core.files import text_checksum
from halftone.core.versioned import Versioned
from halftone.project.scaffold.stages import stage_digests
from halftone.project.scaffold.template import Files

ORIGIN_FILE = Path(".halftone.json")
# The first release left no such file in its projects.
FIRST_RELEASE = Path(__file__).with_name("origin-0.1.0.json")


class Origin(Versioned):
    VERSION = 2  # Version 1 also had `own_code` and `recipes`.

    release: str
    stages: dict[str, str]
    files: dict[str, str]

    @classmethod
    def of(cls, files: Files) -> Self:
        return cls(
            release=metadata.version("halftone-pipeline"),
            stages=stage_digests(files["dvc.yaml"].decode()),
            files={name: text_checksum(content) for name, content in sorted(files.items())},
        )
