"""A run fits into its card, or says why not."""

import pytest
import torch

from halftone.core.device.memory import InParts, release_cached_memory
from halftone.core.errors import HalftoneError
from halftone.train.interrupts import Interrupted
from tests.gpu.cards import needs_simulated_card, on_gpu
from tests.support import TINY, train, training_record, weights_bytes

pytestmark = pytest.mark.gpu

MIB = 2**20
# An image's activations take about 10 MiB.
HUNGRY = {
    **TINY,
    "network": {"name": "custom", "factory": "custom.nets:hungry"},
    "epochs": 1,
    "drop_last": True,
    "evaluation": {"batch_size": 2},
    "batch_size": 16,
}


def eager_mb(card, recipe):
    card()
    others_mb = torch.cuda.memory_reserved() / MIB
    folder = train(on_gpu({"recipes.tiny": recipe, "runtime.cuda_graphs": False}))
    return training_record(folder).peak_memory_mb - others_mb


def test_freed_memory_stays_reserved_and_a_graph_keeps_its_own():
    def reserved_mib():
        return (torch.cuda.memory_reserved() - start) // MIB

    def take(mib):
        return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")

    release_cached_memory(torch.device("cuda"), collect=True)
    start = torch.cuda.memory_reserved()
    take(100)
    halves = take(50), take(50)
    assert reserved_mib() == 100
    del halves
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        take(60).zero_()
    take(60)
    assert 120 <= reserved_mib() <= 122
    torch.cuda.empty_cache()
    assert 60 <= reserved_mib() <= 62
    del graph
    torch.cuda.empty_cache()
    assert reserved_mib() <= 2


@needs_simulated_card
def test_accumulation_is_chosen_said_recorded_and_kept_by_a_resumed_run(project, card, capsys):
    params, peak_mb = on_gpu({"recipes.tiny": HUNGRY}), eager_mb(card, HUNGRY)
    in_one = weights_bytes(project / "models/tiny")
    assert training_record(project / "models/tiny").hardware.accumulation == 1
    by_hand = weights_bytes(train(on_gpu({"recipes.tiny": {**HUNGRY, "accumulation": 2}})))

    # An eager step would fit, but only just.
    card(free_mb=1.01 * peak_mb)
    with pytest.raises(Interrupted):
        train(params, stop_after=1)
    assert "does not fit in the GPU's memory, so it is taken in 2 parts" in capsys.readouterr().out
    card()
    hardware = training_record(folder := train(params)).hardware
    assert hardware.accumulation == 2 and hardware.captured and "accumulation=2" in hardware.fallbacks[0]
    assert weights_bytes(folder) == by_hand != in_one


@needs_simulated_card
def test_a_step_that_cannot_fit_says_so(project, card):
    card(free_mb=24)
    with pytest.raises(
        HalftoneError, match=r"does not fit on cuda:0 even with 2 images at a time.*Lower width"
    ):
        train(on_gpu({"recipes.tiny": HUNGRY}))


@needs_simulated_card
def test_capturing_three_phases_takes_about_the_memory_of_eager_steps(project, card):
    sizes = [(14, 48), (28, 16), (20, 24)]
    phases = [
        {"from_epoch": n, "image_size": side, "batch_size": size} for n, (side, size) in enumerate(sizes)
    ]
    recipe = {**HUNGRY, "phases": phases, "epochs": 3, "batch_size": 48, "image_size": 20, "drop_last": True}
    card(free_mb=1.2 * eager_mb(card, recipe))
    hardware = training_record(train(on_gpu({"recipes.tiny": recipe}))).hardware
    assert hardware.captured and not hardware.fallbacks


@needs_simulated_card
def test_photos_are_resident_only_where_they_fit_beside_the_step(photo_project, card, capsys, monkeypatch):
    monkeypatch.setattr("halftone.data.loader.train_loader.TrainLoader.resident_bytes", lambda _: 500 * MIB)
    params, results = on_gpu({"recipes.tiny": {**TINY, "augment": {"crop": "resized"}, "epochs": 1}}), []
    for free_mb, limit, where in (
        (700, "auto", "resident"),
        (520, "auto", "streamed"),
        (700, 499, "streamed"),
    ):
        card(free_mb=free_mb)
        params["runtime"]["resident_mb"] = limit
        results.append(weights_bytes(train(params)))
        assert f"The training images are {where}." in capsys.readouterr().out
    assert len(set(results)) == 1


@needs_simulated_card
def test_inference_takes_a_batch_in_parts_where_it_must(card):
    images, sizes = torch.arange(10.0, device="cuda")[:, None], []

    def hungry(part):
        torch.empty(len(part), 10 * MIB, dtype=torch.uint8, device="cuda")
        sizes.append(len(part))
        return part * 2

    card(free_mb=35)
    assert torch.equal(torch.cat(InParts(hungry)(images)), images * 2) and sizes == [3, 3, 3, 1]
    card(free_mb=5)
    with pytest.raises(torch.OutOfMemoryError):
        InParts(hungry)(images)
