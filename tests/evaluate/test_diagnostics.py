import json

import pytest

from halftone.api import load_model
from halftone.core.device import ranges
from halftone.data.packed import PackedSplit
from halftone.evaluate.numerics import examine
from halftone.train.profile import STEP_PARTS, profile_steps
from tests.support import job_for, small, train, training_record


def numerics(project, fault):
    network = {"name": "custom", "factory": "custom.nets:planted", "arguments": {"fault": fault}}
    folder = train(
        small({"precision": "bf16", "recipes.tiny.network": network, "recipes.tiny.optimizer.lr": 1e-3})
    )
    return examine(
        load_model(folder, trust_code=True),
        PackedSplit(project / "data/prepared", "train"),
        training_record(folder),
    )


@pytest.mark.parametrize("fault", ["overflow", "underflow"])
def test_a_planted_layer_is_named_in_fp16_and_clean_in_bf16(project, fault):
    record = numerics(project, fault)
    fp16 = {layer.layer: layer for layer in record.formats["fp16"].layers}
    assert fp16["planted"].problem == fault and fp16["head"].problem is None
    assert not fp16["planted"].agreement
    assert f"layer planted {fault}s in fp16" in record.advice and record.advice.startswith("Use bf16")
    assert all(layer.problem is None and layer.agreement > 0.99 for layer in record.formats["bf16"].layers)


def test_faint_gradients_are_safe_thanks_to_the_scale(project):
    record = numerics(project, "faint")
    layers = record.formats["fp16"].layers
    assert "safe" in record.advice and all(
        layer.agreement > 0.99 and layer.headroom_bits > 0 for layer in layers
    )
    assert layers[1].underflow_scaled < 0.01 and layers[1].underflow_unscaled > 0.9


def test_the_trace_names_every_range_and_recording_ends(project):
    milliseconds = profile_steps(job_for(small({"runtime.resident_mb": 0})), project / "trace.json")
    names = {event.get("name") for event in json.loads((project / "trace.json").read_text())["traceEvents"]}
    assert {"run", "epoch", "step", "validation", *STEP_PARTS} <= names
    assert list(milliseconds) == list(STEP_PARTS) and all(value > 0 for value in milliseconds.values())
    assert ranges.profile_range("step") is ranges.profile_range("epoch")
