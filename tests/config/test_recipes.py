"""Shipped recipes, the user's changes to them, and the long files of earlier releases."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from halftone.cli.recipe import recipe as write_recipe
from halftone.config.recipe import ProbeRecipe
from halftone.config.resolve import quick_keys, resolve_run
from halftone.config.shipped import RECIPE_FILES, shipped_recipe
from halftone.core.errors import HalftoneError
from halftone.core.params import leaves, load_params, parse_yaml, with_values, yaml_text
from halftone.core.runs import RunName
from halftone.project.scaffold.recipes import with_recipe_written, with_recipes_cut
from halftone.project.scaffold.template import template
from tests.support import ROOT, TINY, committed

PRESETS = ("quick", "full")
# What each recipe resolved to while params.yaml held them all.
BEFORE = json.loads(Path(__file__).with_name("resolved_recipes.json").read_text())
LONG_FILES = {name: (ROOT / f"tests/formats/{name}/params.yaml").read_text() for name in ("v1", "v2")}


def resolved(params, name, preset="quick"):
    return resolve_run({**params, "preset": preset, "epochs": None}, RunName(name)).recipe


def values(params, name, preset="quick"):
    return dict(leaves(resolved(params, name, preset).model_dump(mode="json")))


def new_file():
    return template()["params.yaml"].decode()


@pytest.mark.parametrize("case", BEFORE)
def test_shipped_recipes_resolve_as_they_did(case):
    name, preset = case.split()
    plan = resolve_run(committed({"preset": preset}), RunName(name)).model_dump(mode="json")
    # Keys that the schema has gained since are at their defaults.
    assert dict(leaves(BEFORE[case])).items() <= dict(leaves(plan)).items()


@pytest.mark.parametrize("name", RECIPE_FILES)
def test_a_shipped_recipe_restates_no_default(name):
    block = {key: value for key, value in shipped_recipe(name).items() if key != "quick"}
    assert parse_yaml(RECIPE_FILES[name].read_bytes(), name) == shipped_recipe(name)
    recipe = resolved(committed(), name, "full")
    changed = dict(leaves(recipe.model_dump(exclude_defaults=True)))
    # A pretrained network's default is its weights' own.
    assert dict(leaves(block)).keys() - changed.keys() <= {"evaluation.resize_ratio"}


@pytest.mark.parametrize("name", RECIPE_FILES)
def test_a_key_that_is_present_wins_over_the_shipped_quick_block(name):
    published = values(committed(), name, "full")
    for key, _ in leaves(shipped_recipe(name).get("quick", {})):
        if key in published:
            params = committed({f"recipes.{name}.{key}": published[key]})
            assert values(params, name)[key] == published[key] and key not in quick_keys(params, name)


@pytest.mark.parametrize("epochs", [1, 4, 5, 10, 20])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_recipes_epochs_take_effect_and_its_schedule_stretches(epochs, preset):
    for text in (new_file(), with_recipe_written(new_file(), "finetune")):
        params = with_values(parse_yaml(text, ""), {"recipes.finetune.epochs": epochs})
        recipe = resolved(params, "finetune", preset)
        assert (recipe.epochs, recipe.schedule_epochs) == (epochs, shipped_recipe("finetune")["epochs"])


def test_a_schedule_is_written_for_the_epochs_beside_it():
    params = committed({"recipes.proxyless": {"epochs": 30, "schedule": {"warmup_epochs": 3}}})
    assert resolved(params, "proxyless").schedule_epochs == 30


def test_later_layers_win():
    changes, seen = {}, []
    for key in ("recipes.vgg16", "recipes.vgg16.quick", "recipes.mine", "recipes.mine.quick", "training"):
        changes |= {"recipes.mine.base": "vgg16", f"{key}.accumulation": len(seen) + 2}
        seen.append(resolved(committed(changes), "mine").accumulation)
    assert seen == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_recipe_with_a_base_differs_only_in_its_own_keys(preset):
    params = committed({"recipes.mine": {"base": "vgg16", "optimizer": {"lr": 0.5}}})
    assert values(params, "mine", preset) == values(params, "vgg16", preset) | {"optimizer.lr": 0.5}


def test_a_complete_recipe_with_a_shipped_name_inherits_nothing():
    params = committed({"recipes.vgg16": TINY, "recipes.tiny": TINY})
    assert resolved(params, "vgg16") == resolved(params, "tiny")


@pytest.mark.parametrize(
    ("recipes", "words"),
    [
        ({"a": {"base": "b"}, "b": {"base": "a"}}, r"recipes.b.base: .* own base \(a -> b -> a\)"),
        ({"a": {"base": "a"}}, r"own base \(a -> a\)"),
        ({"a": {"base": "vgg61"}}, r"recipes.a.base: unknown recipe 'vgg61' \(did you mean 'vgg16'"),
        ({"a": {"base": ["vgg16"]}}, "recipes.a.base: unknown recipe"),
        ({"a": {"base": "fintune"}, "fintune": {"epochs": 3}}, "needs a `base`.*did you mean 'finetune'"),
        ({"a": {"base": "vgg16", "epcohs": None}}, "recipes.a.epcohs: unknown key"),
        ({"a": {"base": "vgg16", "quick": 3}}, "recipes.a.quick: should hold keys"),
        ({"a": {"base": "vgg16", "schedule": "cosine"}}, "recipes.a.schedule: should be"),
    ],
)
def test_a_bad_recipe_is_named(recipes, words):
    with pytest.raises(HalftoneError, match=words):
        resolved(committed({"recipes": recipes}), "a")


@pytest.mark.parametrize("name", RECIPE_FILES)
def test_writing_a_recipe_out_changes_nothing(name):
    before = with_values(parse_yaml(new_file(), ""), {f"recipes.{name}.augment.rotate": 7})
    text = with_recipe_written(yaml_text(before), name)
    after = parse_yaml(text, "")
    assert {"network.name", "image_size", "augment.hue"} <= dict(leaves(after["recipes"][name])).keys()
    for preset in PRESETS:
        assert resolved(after, name, preset) == resolved(before, name, preset)
    assert with_recipe_written(text, name) == text


def test_one_key_changes_the_kind_in_a_written_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text(new_file(), encoding="utf-16", newline="\r\n")
    write_recipe("vgg16")
    assert "# empty is 70, or 3 under the quick preset" in Path("params.yaml").read_text()
    changes = {"recipes.vgg16.schedule.name": "cosine", "recipes.vgg16.optimizer.name": "adamw"}
    recipe = resolved(with_values(load_params(), changes), "vgg16")
    assert (recipe.schedule.name, recipe.schedule.warmup_epochs, recipe.optimizer.lr) == ("cosine", 5, 0.1)
    with pytest.raises(HalftoneError, match="did you mean 'vgg16'"):
        write_recipe("vgg61")


def test_writing_out_a_half_edited_recipe():
    text = "variants: [vgg16]\nrecipes:\n  vgg16:\n    optimizer:\n"
    assert parse_yaml(with_recipe_written(text, "vgg16"), "")["recipes"]["vgg16"]["optimizer"]["lr"] == 0.1
    with pytest.raises(HalftoneError, match=r"recipes\.vgg16\.optimizer\.lrr: unknown key"):
        with_recipe_written(f"{text}      lrr: 1\n", "vgg16")


@pytest.mark.parametrize("release", LONG_FILES)
@pytest.mark.parametrize("preset", PRESETS)
def test_an_untouched_long_file_means_what_it_says(release, preset):
    params = parse_yaml(LONG_FILES[release], "")
    for name, block in params["recipes"].items():
        written = {key: value for key, value in leaves(block) if not key.startswith("quick.")}
        written |= dict(leaves(block.get("quick", {}))) if preset == "quick" else {}
        written = {key: value for key, value in written.items() if not key.endswith("phases")}
        assert written.items() <= values(params, name, preset).items(), name
    # What the release did not write is at the schema's default, and not at today's recipe's value.
    assert resolved(params, "resnext29", preset).network.stem_kernel == 1
    assert resolved(params, "finetune", preset).fits_head == (release == "v2")


@pytest.mark.parametrize("release", LONG_FILES)
def test_an_edit_in_a_long_file_wins_over_its_quick_block(release):
    edits = {
        "recipes.vgg16.epochs": 5,
        "recipes.vgg16.schedule.name": "cosine",
        "recipes.finetune.epochs": 20,
    }
    params = with_values(parse_yaml(LONG_FILES[release], ""), edits)
    assert (resolved(params, "vgg16").epochs, resolved(params, "vgg16").schedule.name) == (5, "cosine")
    assert resolved(params, "finetune").epochs == 20


@pytest.mark.parametrize("release", LONG_FILES)
def test_a_long_file_is_cut_to_its_differences(release):
    text = LONG_FILES[release].replace("      lr: 0.8\n", "      lr: 0.7  # steadier\n")
    text = text.replace("  tiny:\n", "  # Mine.\n  tiny:\n")
    cut = with_recipes_cut(text)
    before, after = parse_yaml(text, ""), parse_yaml(cut, "")
    assert after["recipes"]["resnet50"] == {"optimizer": {"lr": 0.7}} and "vgg16" not in after["recipes"]
    assert "# steadier" in cut and "# Mine." in cut and with_recipes_cut(cut) == cut
    for name in before["recipes"]:
        assert all(values(after, name, preset) == values(before, name, preset) for preset in PRESETS)


EDITS = {
    "epochs": st.integers(2, 12),
    "width": st.sampled_from([0.0625, 0.5]),
    "quick.epochs": st.integers(1, 5),
    "schedule.name": st.sampled_from(["linear", "cosine"]),
    "optimizer.name": st.just("sgd"),
    "augment.padding": st.integers(0, 4),
}


@settings(max_examples=10)
@given(st.fixed_dictionaries({}, optional=EDITS), st.sampled_from([None, 7]))
def test_any_edited_copy_keeps_its_meaning_when_cut(edits, epochs):
    block = with_values(parse_yaml(LONG_FILES["v2"], "")["recipes"]["resnext29"], edits)
    before = {"variants": ["resnext29"], "epochs": epochs, "recipes": {"resnext29": block}}
    after = parse_yaml(with_recipes_cut(yaml_text(before)), "")
    assert len(list(leaves(after["recipes"]))) <= len(edits) + 4
    for preset in PRESETS:
        runs = [resolve_run({**one, "preset": preset}, RunName("resnext29")) for one in (before, after)]
        assert runs[0].recipe == runs[1].recipe


def test_a_new_file_fits_a_page_and_has_every_released_key():
    assert len(new_file().splitlines()) <= 100 and parse_yaml(new_file(), "")["recipes"] == {}
    released = {key for key, _ in leaves(parse_yaml(LONG_FILES["v2"], "")) if not key.startswith("recipes.")}
    assert released <= dict(leaves(parse_yaml(new_file(), ""))).keys()


def test_a_probe_has_no_training_steps_of_its_own_or_of_its_base():
    params = committed({"recipes.mine": {"base": "finetune", "network": {"frozen": 1}}})
    for name in ("probe", "mine"):
        assert isinstance(recipe := resolved(params, name), ProbeRecipe)
        assert not any(hasattr(recipe, key) for key in ("epochs", "batch_size", "optimizer", "schedule"))
    with pytest.raises(HalftoneError, match="takes no epochs"):
        resolved(committed({"recipes.probe.epochs": 3}), "probe")
