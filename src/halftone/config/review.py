"""The `review:` block of params.yaml."""

from pydantic import Field

from halftone.core.params import Settings


class ReviewSettings(Settings):
    # In points of the metric: a change smaller than this does not matter to the project.
    margin: float = Field(default=0.5, ge=0, lt=100)
