"""The top-level keys of params.yaml, with the schema of each."""

from pydantic import BaseModel

from halftone.config.audit import AuditSettings
from halftone.config.data import DataParams
from halftone.config.review import ReviewSettings
from halftone.config.runtime import RuntimeSettings
from halftone.config.selection import Selection
from halftone.config.training import TrainingSettings
from halftone.core.params import Params

BLOCKS: dict[str, type[BaseModel]] = {
    "training": TrainingSettings,
    "audit": AuditSettings,
    "runtime": RuntimeSettings,
    "review": ReviewSettings,
}
TOP_LEVEL_KEYS = [*Selection.model_fields, *DataParams.model_fields, *BLOCKS]


def default_params(dataset: str, variants: list[str]) -> Params:
    """Every key at its default. The two arguments have none."""
    top_level = DataParams(dataset=dataset).model_dump() | Selection(variants=variants).model_dump()
    return top_level | {key: block().model_dump() for key, block in BLOCKS.items()}
