"""The `review:` block of params.yaml."""

from pydantic import Field

from halftone.core.params import Settings


class ReviewSettings(Settings):
    margin: float = Field(default=0.5, ge=0, lt=100)
    """In points of the metric: a smaller change does not matter to the project."""
