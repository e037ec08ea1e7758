"""docs/parameters.md is generated from the schema, and its example works."""

import re

import pytest

from halftone.config.resolve import resolve_run
from halftone.core.params import Settings, parse_yaml
from halftone.core.runs import RunName
from scripts.parameters_page import PAGE, described, page


def test_the_page_is_up_to_date():
    assert PAGE.read_text("utf-8") == page(), "run: python scripts/parameters_page.py"


class LastIsBare(Settings):
    first: int = 1
    """Described."""
    bare: int = 2


class FirstIsBare(Settings):
    bare: int = 1
    second: int = 2
    """Described, without a word of the other."""


@pytest.mark.parametrize("model", [LastIsBare, FirstIsBare])
def test_a_key_without_a_description_is_refused(model):
    with pytest.raises(ValueError, match="bare needs a docstring"):
        list(described(model))


def test_the_example_recipes_resolve():
    params = parse_yaml(re.search(r"(?s)```yaml\n(.*?)```", PAGE.read_text("utf-8"))[1], "the page")
    params["variants"] = list(params["recipes"])
    recipes = [resolve_run(params, RunName(name)).recipe for name in params["variants"]]
    assert [(recipe.epochs, recipe.optimizer.name) for recipe in recipes[1:]] == [(3, "adamw"), (2, "sgd")]
