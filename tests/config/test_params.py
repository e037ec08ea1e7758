import pytest

from halftone.config.resolve import resolve_run
from halftone.core.errors import HalftoneError
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import DatasetInfo
from halftone.project.plan.checks import checked_runs, warn_of_shortcuts
from halftone.project.plan.plans import LivePlan
from tests.support import TRAINED, committed, published, small


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"precision": "fp61"}, ["precision", "fp61", "'bf16', 'fp16', 'tf32' or 'fp32'"]),
        ({"epochs": 0}, ["epochs", "greater than 0"]),
        ({"epochs": True}, ["epochs", "number"]),
        ({"precison": "fp16"}, ["unknown key 'precison'", "did you mean 'precision'"]),
        ({"variants": ["zz"]}, ["variants", "'zz'", "fast_resnet, finetune"]),
        ({"variants": ["tiny", "tiny"]}, ["variants", "twice"]),
        ({"variants": []}, ["variants", "at least 1"]),
        ({"extra_seeds": [0]}, ["extra_seeds", "twice"]),
        ({"compare_precisions": ["fp8"]}, ["compare_precisions", "fp8", "bf16, fp16"]),
        ({"recipes.vgg16.optimizer.lrr": 1}, ["recipes.vgg16.optimizer.lrr", "did you mean 'lr'"]),
        ({"recipes.vgg16.quick.widht": 1}, ["recipes.vgg16.quick.widht", "width"]),
        ({"recipes.vgg16.schedule.name": "step"}, ["recipes.vgg16.schedule.name", "warmup_quadratic"]),
        ({"recipes.vgg16.schedule.gamma": 0.1}, ["recipes.vgg16.schedule.gamma", "unknown key"]),
        ({"recipes.tiny.optimizer.lr": float("nan")}, ["recipes.tiny.optimizer.lr", "finite"]),
        ({"recipes.tiny.init.start_from": "nowhere.pt"}, ["recipes.tiny.init.start_from", "nowhere.pt"]),
        ({"recipes.tiny.init.start_from": "models/tiny"}, ["DVC deletes", "custom/"]),
        ({"recipes.tiny.network": {"name": "custom", "factory": "absent:f"}}, ["network.factory", "absent"]),
        ({"recipes.tiny.stop.target": 0.9, "data.val_fraction": 0}, ["stop.target", "data.val_fraction"]),
        ({"dataset": "/no/such/photos"}, ["dataset", "/no/such/photos"]),
        ({"runtime.device": "gpu"}, ["runtime.device", "auto, cpu, cuda"]),
        ({"runtime.device": "cuda:99"}, ["runtime.device", "cuda"]),
        ({"training.lr": 0}, ["training.lr", "greater than 0"]),
        ({"variants": ["speedrun"], "training.weight_decay": 0.1}, ["training.weight_decay", "Muon"]),
        ({"recipes.tiny.stop.metric": "top2"}, ["recipes.tiny.stop.metric", "top1, top5"]),
        (
            {"recipes.vgg16.optimizer.name": "adamw", "recipes.vgg16.optimizer.nesterov": True},
            ["recipes.vgg16.optimizer.nesterov", "unknown key"],
        ),
        ({"runtime.workers": 0}, ["runtime.workers"]),
    ],
)
def test_bad_parameters_name_the_key_and_the_choices(changes, words):
    with pytest.raises(HalftoneError) as refusal:
        checked_runs(small(changes))
    assert [word for word in words if word not in str(refusal.value)] == [], refusal.value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_params_as_people_save_and_type_them(tmp_path, encoding):
    text = "variants: [resnext29]\nprecision: FP16\nepochs: 1e1\nseed: 010\n"
    text += "recipes:\n  resnext29:\n    optimizer: {lr: 1e-5}\n"
    (tmp_path / "params.yaml").write_text(text, encoding=encoding, newline="\r\n")
    plan = resolve_run(load_params(tmp_path / "params.yaml"), RunName("resnext29"))
    assert (plan.precision, plan.recipe.optimizer.lr, plan.recipe.epochs) == ("fp16", 1e-5, 10)
    assert plan.seed == 10  # as DVC reads it


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "params.yaml").write_text("epochs: 1\nepochs: 2\n")
    with pytest.raises(HalftoneError, match=r"epochs.*twice"):
        load_params(tmp_path / "params.yaml")


@pytest.mark.parametrize("preset", ["quick", "full"])
def test_top_level_values_win_over_either_preset(preset):
    plan = resolve_run(
        committed({"preset": preset, "epochs": 7, "batch_size": 10, "width": 0.5}), RunName("vgg16")
    )
    assert (plan.recipe.epochs, plan.recipe.batch_size, plan.recipe.width) == (7, 10, 0.5)
    assert plan.recipe.schedule_epochs == 70
    assert plan.reduced == ["7 of 70 epochs", "width 0.5", "batch 10, not 64"]


@pytest.mark.parametrize("preset", ["quick", "full"])
def test_the_training_block_wins_in_every_recipe(preset):
    changes = {
        "lr": 0.02,
        "accumulation": 2,
        "clip_norm": 3,
        "average_decay": 0.5,
        "smoothing": 0.3,
        "mixup": 1,
    }
    params = committed({"preset": preset, **{f"training.{key}": value for key, value in changes.items()}})
    for variant in TRAINED:
        recipe = resolve_run(params, RunName(variant)).recipe
        assert recipe.optimizer.lr * recipe.optimizer.lr_scale == 0.02
        assert (recipe.accumulation, recipe.clip_norm, recipe.average_decay) == (2, 3, 0.5)
        assert (recipe.loss.smoothing, recipe.augment.mixup) == (0.3, 1)


def test_a_quick_value_that_the_user_set_wins_under_quick():
    params = committed({"recipes.vgg16.epochs": 90, "recipes.vgg16.quick.epochs": 4})
    assert resolve_run(params, RunName("vgg16")).recipe.epochs == 4


@pytest.mark.parametrize("key", ["epochs", "recipes.resnext29.epochs"])
def test_a_quick_blocks_own_warm_up_stretches(key):
    recipe = resolve_run(committed({key: 5}), RunName("resnext29")).recipe
    assert recipe.epochs == 5 and recipe.schedule.warmup_epochs / recipe.schedule_epochs == 0.1


@pytest.mark.parametrize("variant", TRAINED)
@pytest.mark.parametrize("preset", ["quick", "full"])
@pytest.mark.parametrize(
    ("block", "name"),
    [("optimizer", "adamw"), ("optimizer", "sgd"), ("schedule", "cosine"), ("schedule", "one_cycle")],
)
def test_one_key_changes_a_blocks_kind(variant, preset, block, name):
    params = committed({"preset": preset, f"recipes.{variant}.{block}.name": name})
    assert getattr(resolve_run(params, RunName(variant)).recipe, block).name == name


def test_pretrained_weights_fill_in_only_what_the_recipe_leaves_out():
    def planned(changes):
        changes = {
            "network": {"name": "pretrained", "model": "resnet18.a1_in1k", "download": False},
            "image_size": 224,
            **changes,
        }
        params = small({f"recipes.tiny.{key}": value for key, value in changes.items()})
        return LivePlan(params).run(RunName("tiny")).recipe

    # timm's own table gives these weights a bicubic crop of 0.95.
    silent = planned({})
    assert (silent.evaluation.interpolation, silent.evaluation.resize_ratio) == ("bicubic", 1 / 0.95)
    own = {"evaluation.interpolation": "bilinear", "evaluation.squash": True, "normalize.mean": [0, 0, 0]}
    spoken = planned({**own, "evaluation.resize_ratio": 1})
    assert spoken.evaluation.model_dump(include={"interpolation", "squash", "resize_ratio"}) == {
        "interpolation": "bilinear",
        "squash": True,
        "resize_ratio": 1,
    }
    assert spoken.normalize.mean == (0, 0, 0) and spoken.normalize.std == silent.normalize.std
    assert planned({"network.model": "vit_small_patch14_dinov2"}).image_size == 224


@pytest.mark.parametrize(
    ("text", "warns"), [("a: &x 1\nb: *x", True), ("a: ${b}", True), ("a: '*x'  # ${b}", False)]
)
def test_aliases_and_interpolation_get_a_warning(capsys, text, warns):
    warn_of_shortcuts(text.encode())
    assert ("spell the values out" in capsys.readouterr().err) == warns


def test_no_quick_block_hides_the_learning_rate():
    for variant in TRAINED:
        params = committed({f"recipes.{variant}.optimizer.lr": 0.123})
        assert resolve_run(params, RunName(variant)).recipe.optimizer.lr == 0.123


@pytest.mark.parametrize(
    ("variant", "native", "override", "sizes"),
    [
        ("fast_resnet", 352, None, [(145, 128, 128), (255, 224, 224), (328, 288, 288)]),
        ("fast_resnet", 144, None, [(72, 64, 64), (127, 112, 112), (164, 144, 144)]),
        ("proxyless", 352, None, [(256, 224, 224)]),
        ("vgg16", 28, None, [(28, 28, 28)]),
        ("vgg16", 352, None, [(32, 32, 32)]),
        ("vgg16", 352, 64, [(64, 64, 64)]),
        ("vgg16_224", 32, None, [(32, 32, 224)]),
    ],
)
def test_image_sizes_fit_the_data(variant, native, override, sizes):
    data = DatasetInfo(classes=[], images={}, native_size=native, stored_size=352, uniform=False, digests={})
    views = [phase.view for phase in fit_phases(published(variant), data, override)]
    assert [(view.resize, view.crop, view.input_size) for view in views] == sizes
