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
        api.predict(api.load_model(photo_model), photos / "test", unknown=True),
    )
    assert [own["probability"] for own in answers] == pytest.approx(
        [own["probability"] for own in expected], abs=0.03
    )
    assert [own["label"] for own in answers] == [own["label"] for own in expected]
    assert sum(one["known"] != other["known"] for one, other in zip(answers, expected, strict=True)) <= 1
    content = small_file.read_bytes()
    assert not any(
        str(path).encode() in content for path in (ROOT, small_file.parents[1], "site-packages", "/tmp")
    )
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(small_file).graph.node}


def test_the_manuals_ten_lines_run(small_file, photos):
    (code,) = re.findall(r"(?s)```python\n(import json.*?)```", (ROOT / "docs/shipping.md").read_text())
    Image.open(photos / "test/blue $x$/1.png").save(small_file.with_name("photo.jpg"))
    assert len([line for line in code.splitlines() if line]) <= 10 and "halftone" not in code
    assert run(small_file.parent, sys.executable, "-c", code).stdout.startswith("blue $x$ 0.")


def test_a_plain_export_keeps_its_two_outputs_and_still_knows_strangers(photo_model, photos, tmp_path):
    halftone("export", photo_model, "--onnx", path := tmp_path / "plain.onnx")
    assert [output.name for output in onnxruntime.InferenceSession(path).get_outputs()] == [
        "logits",
        "probabilities",
    ]
    answers = json.loads(halftone("predict", path, photos / "test", "--json", "--pass-rate", 0.5))
    expected = api.predict(api.load_model(photo_model), photos / "test", pass_rate=0.5)
    assert answers == [pytest.approx(own, abs=1e-4) for own in expected]
    assert {answer["known"] for answer in answers} == {True, False}


def test_a_file_that_agrees_too_little_is_not_written(photo_model, tmp_path, monkeypatch):
    def ruined(graph, *_):
        for weight in graph.graph.initializer:
            if "head" in weight.name:
                weight.CopyFrom(
                    onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name)
                )
        return graph

    monkeypatch.setattr("halftone.exporting.export.quantised", ruined)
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
