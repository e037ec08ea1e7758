import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from halftone.evaluate.run_record import TestPredictions
from halftone.report.figures.confusion import confusion_matrix, confusions


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1), st.integers(2, 8))
def test_counts_agree_with_scikit_learn(pairs, at_most):
    labels, predictions = np.array(pairs).T
    outcomes = TestPredictions.pack(labels, predictions, 8)
    expected = metrics.confusion_matrix(labels, predictions, labels=range(8))
    matrix = confusion_matrix(outcomes, at_most)
    assert matrix.to_numpy().tolist() == expected[np.ix_(matrix.index, matrix.index)].tolist()
    found = confusions(outcomes).to_numpy()
    assert all(expected[label, prediction] == images for label, prediction, images in found)
    assert found[:, 2].tolist() == sorted(found[:, 2], reverse=True)
    assert found[:, 2].sum() == (labels != predictions).sum()


def test_the_commonest_mistakes_choose_the_classes():
    outcomes = TestPredictions.pack(np.array([5, 900, 900, 1]), np.array([6, 30, 30, 1]), 1000)
    assert confusion_matrix(outcomes, 5).index.tolist() == [900, 30, 5, 6, 0]
