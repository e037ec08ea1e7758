"""The graph's answers beside Python's, on a stand-in network that passes its inputs on."""

import numpy as np
import onnx
import pytest

from halftone.inference.export.answers import Calibration, with_answers
from halftone.inference.export.recalibration import matched
from halftone.inference.export.trial import Trial
from halftone.inference.onnx_model import start_session
from halftone.inference.promises import Promise
from halftone.models.held_out import answer_confidence
from halftone.models.ood_index import OodIndex, OodThresholds
from halftone.task import Task

NETWORK = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 18]>
    network (float[batch, 3] given, float[batch, 16] features)
        => (float[batch, 3] network_logits, float[batch, 16] network_features)
    { network_logits = Identity(given) network_features = Identity(features) }
""")


@pytest.mark.parametrize("thresholds", [None, [0.2, 0.5, 0.7]])
@pytest.mark.parametrize(("is_old", "known_only"), [(False, False), (False, True), (True, True)])
def test_the_graph_answers_as_python_does(thresholds, is_old, known_only):
    random, task = np.random.default_rng(0), Task.of_thresholds(thresholds)
    train, features = random.normal(size=(2, 200, 16)).astype(np.float32)
    given = random.normal(0, 6, (200, 3)).astype(np.float32)
    index = OodIndex.fit(train, train[:, :3] > 0, features)
    if is_old:
        index = OodIndex(None, train[0], (30 * train).astype(np.int8))
    usual = OodThresholds.of(index.distances(features)).model_copy(update={"pass_rate": 0.7})
    promise = Promise(precision=0.9, threshold=0.7, photos=1, accepted=1, wrong=0, known_only=known_only)
    graph = with_answers(NETWORK, 3, index, Calibration(2.0, thresholds, usual, None, promise))
    onnx.checker.check_model(graph, full_check=True)
    session = start_session(graph.SerializeToString())
    logits, probabilities, distance, known, accepted = session.run(
        None, {"given": given, "features": features}
    )

    np.testing.assert_allclose(probabilities, task.probabilities(given / 2), atol=1e-6)
    np.testing.assert_allclose(distance, index.distances(features), atol=1e-5)
    is_sure = answer_confidence(logits, task.decide(logits, thresholds)) >= 0.7
    assert known.mean() == pytest.approx(0.7, abs=0.011) and (is_sure & ~known).any() and not is_sure.all()
    assert accepted.tolist() == (is_sure & known if known_only else is_sure).tolist()


def test_without_labels_a_stretched_file_gets_the_full_models_answers_back():
    random, task, thresholds = np.random.default_rng(0), Task.of_thresholds([0.5]), [0.1, 0.6]
    full = Trial(random.normal(0, 3, (100, 2)), random.random(100))
    file = Trial(2 * full.logits + [0.4, -0.4], 0.5 * full.distances + 0.3)
    before = Calibration(1.0, thresholds, OodThresholds.of(full.distances), None)
    after = matched(before, full, file)
    assert after.temperature == pytest.approx(2, rel=0.02)
    assert (
        task.decide(file.logits / after.temperature, after.thresholds) == task.decide(full.logits, thresholds)
    ).all()
    assert after.ood_thresholds.threshold() == pytest.approx(
        0.5 * before.ood_thresholds.threshold() + 0.3, abs=1e-5
    )
