from pathlib import Path

from halftone.core.inputs import Inputs


def test_every_role_travels_and_nothing_lands_outside_the_workers_folder(tmp_path):
    inputs = Inputs(
        {
            "code": [Path("custom/nets.py")],
            "start": [Path("../old/model.safetensors"), Path("../old/model.json")],
            "backbone": [Path("/hub/model.safetensors")],
        }
    ).replacing("teacher", [Path("/work/model.safetensors")])
    places, received = inputs.by_place(), inputs.unpacked_in(tmp_path)
    assert [places[file.relative_to(tmp_path).as_posix()] for file in received.files()] == inputs.files()
    assert all(tmp_path in file.resolve().parents for file in received.files())
    assert received["code"] == [tmp_path / "custom/nets.py"]
    assert received["start"][1] == received.first("start").with_name("model.json")
    assert received.first("head") is None
