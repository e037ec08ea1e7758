import pytest

from halftone.core.errors import HalftoneError
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.formats.packed import DatasetInfo
from halftone.pipeline.plan import checked_plans
from halftone.recipes.geometry import fit_phases
from halftone.recipes.resolve import resolve_run
from tests.support import ROOT, committed, published, small


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"precision": "fp61"}, ["precision", "fp61", "'bf16', 'fp16', 'tf32' or 'fp32'"]),
        ({"epochs": 0}, ["epochs", "greater than 0"]),
        ({"epochs": True}, ["epochs", "number"]),
        ({"precison": "fp16"}, ["unknown key 'precison'", "did you mean 'precision'"]),
        ({"variants": ["zz"]}, ["variants", "'zz'", "resnext29, fast_resnet"]),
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
        ({"runtime.workers": 0}, ["runtime.workers"]),
    ],
)
def test_bad_parameters_name_the_key_and_the_choices(changes, words):
    with pytest.raises(HalftoneError) as refusal:
        checked_plans(small(changes))
    assert [word for word in words if word not in str(refusal.value)] == [], refusal.value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_params_as_people_save_and_type_them(tmp_path, encoding):
    text = (ROOT / "params.yaml").read_text().replace("precision: bf16", "precision: FP16")
    text = text.replace("lr: 0.01\n", "lr: 1e-5\n", 1).replace("epochs: null", "epochs: 1e1", 1)
    (tmp_path / "params.yaml").write_text(text, encoding=encoding, newline="\r\n")
    plan = resolve_run(load_params(tmp_path / "params.yaml"), RunName("resnext29"))
    assert (plan.precision, plan.recipe.optimizer.lr, plan.recipe.epochs) == ("fp16", 1e-5, 10)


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


def test_no_quick_block_hides_the_learning_rate():
    for variant in committed()["recipes"]:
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
