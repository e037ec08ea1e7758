"""The recipes that come with Halftone, one file each in recipes/."""

from functools import cache
from pathlib import Path

import yaml

from halftone.core.params import Params

RECIPE_FILES = {file.stem: file for file in sorted(Path(__file__).with_name("recipes").glob("[!.]*.yaml"))}


@cache
def shipped_recipe(name: str) -> Params:
    """The result is shared: copy it before changing it."""
    return yaml.safe_load(RECIPE_FILES[name].read_bytes())
