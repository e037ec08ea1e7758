import copy
import filecmp
import json
import re
import shutil
import sys

import onnx
import onnxruntime
import pytest
from PIL import Image
from typer.testing import CliRunner

from halftone import api
from halftone.cli import app
from tests.inference.export.manual import manuals_caller
from tests.support import ROOT, run


def halftone(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def small_file(photo_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    said = halftone("export", photo_model, "--onnx", path, "--int8", "--any-size")
    assert re.search(r"(?s)agrees with the full model on 100.0% of 28 images.*Size: .*Latency: ", said)
    return path


def test_a_small_file_answers_as_the_model_does_and_without_torch(small_file, photo_model, photos):
    code = "import sys; sys.modules['torch'] = None; from halftone.cli import main; main()"
    command = "predict", small_file, photos / "test", "--unknown", "--json"
    warning, _, printed = run(small_file.parent, sys.executable, "-c", code, *command).stdout.partition("\n")
    assert "weak for a small network trained from scratch" in warning
    answers, expected = (
        json.loads(printed),
        api.predict(api.load_model(photo_model), photos / "test", top=2, unknown=True),
    )
    assert [own["probability"] for own in answers] == pytest.approx(
        [own["probability"] for own in expected], abs=0.03
    )
    # Two probabilities that may each move by 0.03 can change places.
    decided = [
        row for row, own in enumerate(expected) if own["probability"] > own["top"][1]["probability"] + 0.06
    ]
    assert decided and [answers[row]["label"] for row in decided] == [
        expected[row]["label"] for row in decided
    ]
    assert sum(one["known"] != other["known"] for one, other in zip(answers, expected, strict=True)) <= 1
    content = small_file.read_bytes()
    assert not any(
        str(path).encode() in content for path in (ROOT, small_file.parents[1], "site-packages", "/tmp")
    )
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(small_file).graph.node}


def test_the_manuals_caller_runs_without_halftone(small_file, photos):
    Image.open(photos / "test/blue $x$/1.png").save(small_file.with_name("photo.jpg"))
    assert "halftone" not in manuals_caller()
    assert run(small_file.parent, sys.executable, "-c", manuals_caller()).stdout.startswith("blue $x$ 0.")


def test_the_metadata_is_also_beside_the_file(small_file):
    inside = {entry.key: json.loads(entry.value) for entry in onnx.load(small_file).metadata_props}
    assert json.loads(small_file.with_name("model.json").read_bytes()) == inside
    assert inside["int8"] and inside["any_size"] and len(inside["classes"]) == 3


@pytest.mark.slow
def test_an_export_carries_its_backbones_commit_and_licence(photo_model, tmp_path):
    card = json.loads((photo_model / "model.json").read_text())
    backbone = {"name": "lab/net", "repository": "lab/net", "commit": "ab" * 20, "licence": "cc-by-nc-4.0"}
    folder = shutil.copytree(photo_model, tmp_path / "model")
    (folder / "model.json").write_text(json.dumps(card | {"backbone": backbone}))
    assert re.search("warning: .*cc-by-nc-4.0", halftone("export", folder, "--onnx", tmp_path / "net.onnx"))
    assert json.loads((tmp_path / "net.json").read_text())["backbone"] == backbone


def test_the_metadata_replaces_no_other_file(photo_model, tmp_path):
    card = shutil.copy(photo_model / "model.json", tmp_path)
    with pytest.raises(api.HalftoneError, match=r"would replace .*model\.json"):
        halftone("export", photo_model, "--onnx", tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == [tmp_path / "model.json"]
    assert filecmp.cmp(card, photo_model / "model.json", shallow=False)


def test_older_and_browser_runtimes_can_load_the_file(small_file):
    """onnxruntime 1.20 refuses two nodes of one name, and the WebGPU bundle has no doubles."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(small_file)).graph
    names = [node.name for node in graph.node]
    assert all(names) and len(set(names)) == len(names)
    types = {value.type.tensor_type.elem_type for value in graph.value_info}
    types |= {weight.data_type for weight in graph.initializer}
    assert onnx.TensorProto.INT64 in types and onnx.TensorProto.DOUBLE not in types


def test_telemetry_is_off_before_onnxruntime_can_load():
    code = "import os; os.environ.pop('ORT_DISABLE_TELEMETRY'); import halftone; print(dict(os.environ))"
    assert "'ORT_DISABLE_TELEMETRY': '1'" in run(ROOT, sys.executable, "-c", code).stdout


def test_a_plain_export_has_every_output_and_tells_unknown_images(photo_model, photos, tmp_path):
    halftone("export", photo_model, "--onnx", path := tmp_path / "plain.onnx")
    outputs = [output.name for output in onnxruntime.InferenceSession(path).get_outputs()]
    assert outputs == ["logits", "probabilities", "distance", "known"]
    answers = json.loads(halftone("predict", path, photos / "test", "--json", "--pass-rate", 0.5))
    expected = api.predict(api.load_model(photo_model), photos / "test", pass_rate=0.5)
    assert answers == [pytest.approx(own, abs=1e-4) for own in expected]
    assert {answer["known"] for answer in answers} == {True, False}


def test_a_file_that_agrees_too_little_is_not_written(photo_model, tmp_path, monkeypatch):
    def ruined(graph, *_):
        graph = copy.deepcopy(graph)
        for weight in graph.graph.initializer:
            if "head" in weight.name:
                weight.CopyFrom(
                    onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name)
                )
        return graph

    monkeypatch.setattr("halftone.inference.export.write.quantised", ruined)
    (path := tmp_path / "model.onnx").write_text("last week's")
    with pytest.raises(api.HalftoneError, match=r"on 0.0% of 28 images.*nothing was written"):
        halftone("export", photo_model, "--onnx", path, "--int8")
    assert path.read_text() == "last week's"


def test_bad_input_names_its_cause(small_file, photo_model, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.onnx").write_bytes(small_file.read_bytes()[:5000])
    (tmp_path / "empty.onnx").touch()
    del (foreign := onnx.load(small_file)).metadata_props[:]
    onnx.save(foreign, "foreign.onnx")
    for arguments, cause in (
        (["predict", "cut.onnx", photos], "cut.onnx is damaged"),
        (["predict", "empty.onnx", photos], "empty.onnx is damaged"),
        (["predict", "gone.onnx", photos], "gone.onnx not found"),
        (["predict", "foreign.onnx", photos], "`halftone export` did not write it"),
        (["predict", small_file, photos, "--explain", "heat"], "needs gradients"),
        (["predict", photo_model, photos, "--explain", photos / "heat"], "would be taken for photos"),
        (
            ["export", shutil.copytree(photo_model, "a/b/c"), "--onnx", "m.onnx", "--int8"],
            "needs real images",
        ),
    ):
        with pytest.raises(api.HalftoneError, match=cause):
            halftone(*arguments)
