import pytest

from halftone.project.run.processes import Process

DVC_SAYS = "failed to reproduce 'train@tiny': failed to run: python stages/train.py tiny, exited with -9"


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("error: tiny diverged\nLower the rate", "tiny diverged"),
        (
            "Traceback:\n  File 'net.py'\ntorch.AcceleratorError: no kernel\nIt may be",
            "torch.AcceleratorError: no kernel",
        ),
        ("tiny epoch 1/3", DVC_SAYS),
    ],
)
def test_a_failure_is_named_by_its_cause_and_not_by_the_chatter_before_it(tmp_path, ending, cause):
    (log := tmp_path / "log").write_text(f"Classes: cat, dog\n{ending}\nERROR: {DVC_SAYS}\n")
    assert Process("tiny", log, None, 0).short_cause == cause
