"""The full recipes on photos, by the allocator's rules."""

import tarfile

import pytest

from benchmarks.memory import measured
from tests.gpu.cards import needs_simulated_processes, simulated_cards
from tests.support import prepare, run, small, stage, training_record

pytestmark = [pytest.mark.slow, pytest.mark.long, needs_simulated_processes]


def test_capturing_fast_resnet_at_imagenets_sizes_takes_little_more_than_eager_steps():
    eager, captured = (measured("fast_resnet", graphs) for graphs in (False, True))
    assert captured["captured"] and captured["accumulation"] == 1
    assert 30 < eager["gigabytes"] <= captured["gigabytes"] <= 1.2 * eager["gigabytes"]


def test_full_proxyless_trains_on_photos_on_a_card_of_8_gb(real_data, tmp_path):
    with tarfile.open(real_data / "imagenette-160-subset.tgz") as archive:
        archive.extractall(tmp_path, filter="data")
    changes = {"dataset": str(tmp_path / "imagenette2-160"), "variants": ["proxyless"], "preset": "full"}
    changes |= {"precision": "auto", "runtime.device": "auto", "data.image_size": 224, "epochs": 1}
    changes |= {"limit": 256, "data.val_fraction": 0.01}
    project = prepare(tmp_path / "project", small(changes)).parents[1]
    card = simulated_cards(tmp_path, 1) | {"SIMULATED_CARD": "t4", "SIMULATED_CARD_GB": "8"}
    run(project, *stage("train", "proxyless"), env=card)
    record = training_record(project / "models/proxyless")
    assert record.hardware.captured and record.hardware.accumulation > 1 and record.peak_memory_mb <= 8192
    assert record.steps == 1 and record.history[0].train_loss < 4
