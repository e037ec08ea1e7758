"""The `audit` block of params.yaml."""

from halftone.core.params import Settings


class AuditSettings(Settings):
    enabled: bool = False
    # The recipe whose backbone and view of the images it uses.
    recipe: str = "probe"
