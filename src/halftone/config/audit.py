"""The `audit` block of params.yaml."""

from halftone.core.params import Settings


class AuditSettings(Settings):
    enabled: bool = False
    recipe: str = "probe"
    """If `enabled`, look for wrong labels and copies in this recipe's features. `halftone init` enables
    it."""
