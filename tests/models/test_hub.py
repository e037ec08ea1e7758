"""Backbones from the hub: one commit for everyone, and its licence."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from huggingface_hub import constants, file_download, hf_hub_download, hf_hub_url
from safetensors.torch import load, load_file, save

from halftone.core.errors import HalftoneError
from halftone.core.params import load_params, with_values
from halftone.core.runs import RunName
from halftone.models.backbones.hub import backbone_files
from halftone.models.backbones.licences import caution, stated_licence
from halftone.models.build import build_network
from halftone.models.model_card import Backbone, ModelCard
from halftone.models.provenance import PINS_FILE, Pins
from halftone.project.plan.plans import LivePlan
from halftone.project.plan.provenance import record_sources
from halftone.project.scaffold.create import create_project
from tests.models.stand_in_hub import serving
from tests.support import committed, run, run_stages, weights_bytes, with_backbone, write_params

PROBE = Path("models/probe")
TIMM_REPOSITORY = "timm/test_resnet.r160_in1k"
TO_A_MODEL = ("download", "preprocess", "features", "train@probe")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The stand-in, for this process. `hub.move_to(name)` goes to a machine with that folder and cache."""

    def move_to(name):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / f"{name}-cache"))

    with serving() as hub:
        for key, value in hub.environment(tmp_path).items():
            monkeypatch.setenv(key, value)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.address)
        for module in (constants, file_download):  # older clients keep a copy there
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", hub.address)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        assert hf_hub_url("lab/dino", "config.json").startswith(hub.address)
        hub.move_to = move_to
        move_to("mine")
        yield hub


def dinov2_files(folder, seed, licence="apache-2.0"):
    random = torch.Generator().manual_seed(seed)
    weights = {
        name: tensor + 0.05 * torch.randn(tensor.shape, generator=random)
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    return {
        "config.json": (folder / "config.json").read_bytes(),
        "model.safetensors": save(weights),
        "README.md": f"---\nlicense: {licence}\n---\n".encode(),
    }


def timm_files(seed):
    torch.manual_seed(seed)
    network = timm.create_model("test_resnet")
    config = {"architecture": "test_resnet", "pretrained_cfg": network.pretrained_cfg}
    return {"config.json": json.dumps(config).encode(), "model.safetensors": save(network.state_dict())}


def planned(model, **changes):
    changes = {f"recipes.probe.network.{key}": value for key, value in {"model": model, **changes}.items()}
    return LivePlan(committed(changes)).run(RunName("probe"))


def first_filters(recipe, files=()):
    return build_network(recipe, 2, 32, backbone_files=files).body.conv1[0].weight


def test_a_colleague_gets_your_commit_and_two_commits_features_never_mix(hub, tiny_dinov2, photos, tmp_path):
    first = hub.push("lab/dino", dinov2_files(tiny_dinov2, 1))
    data = shutil.copytree(photos, tmp_path / "photos")
    (data / "train/=red/1.png").rename(tmp_path / "later.png")
    params = with_backbone("lab/dino", data)
    run_stages(params, *TO_A_MODEL)
    second = hub.push("lab/dino", dinov2_files(tiny_dinov2, 2, "mit"))
    hf_hub_download("lab/dino", "config.json")  # as any other program would, which moves the cache's `main`
    (tmp_path / "later.png").rename(data / "train/=red/1.png")
    hub.requests.clear()
    run_stages(params, *TO_A_MODEL)
    mine, card = weights_bytes(PROBE), ModelCard.load(PROBE / "model.json")
    assert card.backbone == Backbone(
        name="lab/dino", repository="lab/dino", commit=first, licence="apache-2.0"
    )
    assert not hub.requests

    hub.move_to("colleague")
    Pins.load(tmp_path / "mine" / PINS_FILE).save(PINS_FILE)
    run_stages(params, *TO_A_MODEL)
    assert weights_bytes(PROBE) == mine

    # Moving on, with the old commit's features at hand, gives what a fresh start does.
    PINS_FILE.unlink()
    run_stages(params, *TO_A_MODEL)
    moved = weights_bytes(PROBE)
    assert ModelCard.load(PROBE / "model.json").backbone.commit == second
    hub.move_to("newcomer")
    run_stages(with_backbone(f"lab/dino@{second}", data), *TO_A_MODEL)
    assert weights_bytes(PROBE) == moved != mine and not PINS_FILE.exists()


@pytest.mark.parametrize("model", ["test_resnet", "timm/test_resnet.r160_in1k", f"hf-hub:{TIMM_REPOSITORY}"])
def test_timm_models_keep_their_commit_and_a_worker_needs_no_hub(hub, tmp_path, model):
    first = hub.push(TIMM_REPOSITORY, files := timm_files(1))
    planned(model)
    second = hub.push(TIMM_REPOSITORY, newer := timm_files(2))
    hub.move_to("colleague")
    Pins.load(tmp_path / "mine" / PINS_FILE).save(PINS_FILE)
    recipe, expected = planned(model).recipe, load(files["model.safetensors"])["conv1.0.weight"]
    assert recipe.network.commit == first and first_filters(recipe).equal(expected)
    asked_for = first_filters(planned(f"{model}@{second}").recipe)
    assert asked_for.equal(load(newer["model.safetensors"])["conv1.0.weight"])

    sent = backbone_files(recipe.network)
    hub.move_to("worker")
    received = [Path(shutil.copy(file, ".")) for file in sent]
    hub.requests.clear()
    assert first_filters(recipe, received).equal(expected) and not hub.requests


def test_a_branch_is_pinned_too_and_a_temporary_copy_follows_its_checkout(hub, tiny_dinov2, monkeypatch):
    hub.push("lab/dino", dinov2_files(tiny_dinov2, 1))
    commit = hub.push("lab/dino", dinov2_files(tiny_dinov2, 2), "refs/pr/1")
    assert planned("lab/dino@refs/pr/1").recipe.network.commit == commit
    hub.push("lab/dino", dinov2_files(tiny_dinov2, 3), "refs/pr/1")
    monkeypatch.setenv("DVC_ROOT", str(Path.cwd()))
    hub.move_to("temporary")
    assert planned("lab/dino@refs/pr/1").recipe.network.commit == commit
    assert Pins.load(PINS_FILE).commits == {"lab/dino@refs/pr/1": commit}


def test_the_shipped_recipes_name_a_commit():
    for recipe in committed()["recipes"].values():
        if recipe["network"]["name"] == "pretrained":
            assert len(recipe["network"]["model"].partition("@")[2]) == 40


@pytest.mark.parametrize(
    ("model", "changes", "words"),
    [
        ("lab/gated", {}, "accept its terms at https://huggingface.co/lab/gated, and log in with `hf auth"),
        ("lab/private", {}, "Check the name. For a private or gated repository, log in"),
        (f"lab/dino@{'a' * 40}", {}, f"The repository has no {'a' * 40}"),
        ("lab/dino@v1", {"commit": "a" * 40}, "name different revisions"),
        # Taken for absent, it would give this machine another model.
        ("lab/dino", {}, "could not load lab/dino"),
    ],
)
def test_what_the_hub_refuses_is_explained(hub, tiny_dinov2, model, changes, words):
    hub.push("lab/dino", dinov2_files(tiny_dinov2, 1))
    hub.gated.add("lab/gated")
    hub.failing.add("preprocessor_config.json")
    with pytest.raises(HalftoneError, match=words):
        planned(model, **changes)


def test_a_non_commercial_licence_is_named_and_passes_to_later_models(hub, tiny_dinov2, photos, capsys):
    commit = hub.push("lab/dino", dinov2_files(tiny_dinov2, 1, "cc-by-nc-4.0"))
    record_sources([planned("lab/dino")])
    assert "lab/dino have the licence cc-by-nc-4.0, which is non-commercial" in capsys.readouterr().err
    run_stages(with_backbone("lab/dino", photos), *TO_A_MODEL)
    shutil.copytree(PROBE, "custom/earlier")
    changes = {"recipes.probe.init.start_from": "custom/earlier", "recipes.probe.network.download": False}
    run_stages(with_backbone(tiny_dinov2, photos, changes), "features", "train@probe")
    expected = Backbone(name="lab/dino", repository="lab/dino", commit=commit, licence="cc-by-nc-4.0")
    assert ModelCard.load(PROBE / "model.json").backbone == expected


@pytest.mark.parametrize(
    ("header", "licence", "words"),
    [
        ("license: Apache-2.0", "Apache-2.0", None),
        ("license: cc-by-4.0", "cc-by-4.0", None),
        ("tags: [vision]", None, None),
        ("license:\r\n- mit\r\n- cc-by-nc-sa-4.0", "mit, cc-by-nc-sa-4.0", "non-commercial"),
        ("license: [apache-2.0, cc-by-nc-4.0]", "apache-2.0, cc-by-nc-4.0", "non-commercial"),
        ("license: apple-amlr", "apple-amlr", "non-commercial"),
        ("license: other\nlicense_name: dinov3-license", "dinov3-license", "Read its terms"),
        ("license: [", "unknown", "Read its terms"),
    ],
)
def test_licences(tmp_path, header, licence, words):
    (readme := tmp_path / "README.md").write_text(f"\ufeff---\n{header}\n---\n# Card\nlicense: mit\n")
    assert stated_licence(readme) == licence
    text = caution(Backbone(name="lab/dino", licence=licence))
    assert words in text if words else text is None


@pytest.mark.slow
def test_after_main_moves_a_colleagues_dvc_run_gives_your_model(tmp_path, tiny_dinov2, photos):
    mine, theirs = tmp_path / "mine", tmp_path / "theirs"
    create_project(mine, photos, in_place=True)
    changes = {"recipes.probe.network.model": "lab/dino", "data.image_size": 28, "audit.enabled": False}
    write_params(mine, with_values(load_params(mine / "params.yaml"), changes | {"runtime.device": "cpu"}))
    with serving() as hub:
        first = hub.push("lab/dino", dinov2_files(tiny_dinov2, 1, "cc-by-nc-4.0"))
        done = run(mine, "dvc", "repro", "train@probe", env=hub.environment(tmp_path / "my-cache"))
        assert "which is non-commercial" in done.stdout
        run(mine, "git", "add", "params.yaml", "dvc.lock", "metrics")
        run(
            mine,
            "git",
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.invalid",
            "commit",
            "-m",
            "Run",
        )
        hub.push("lab/dino", dinov2_files(tiny_dinov2, 2))
        run(tmp_path, "git", "clone", mine, theirs)
        run(theirs, "dvc", "repro", "train@probe", env=hub.environment(tmp_path / "their-cache"))
    assert weights_bytes(theirs / PROBE) == weights_bytes(mine / PROBE)
    assert ModelCard.load(theirs / PROBE / "model.json").backbone.commit == first
