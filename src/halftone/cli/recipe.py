"""`halftone recipe`"""

from typing import Annotated

import typer


def recipe(name: Annotated[str, typer.Argument(help="A shipped recipe, such as finetune.")]) -> None:
    """Write a shipped recipe into params.yaml, for editing. What it trains does not change."""
    from halftone.core.files import write_bytes
    from halftone.core.params import PARAMS_FILE, params_text
    from halftone.project.scaffold.recipes import with_recipe_written

    write_bytes(PARAMS_FILE, with_recipe_written(params_text(), name).encode())
    print(f"Wrote recipes.{name} into {PARAMS_FILE}. Edit it, or delete the keys that you do not change.")
