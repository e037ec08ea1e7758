import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from halftone.evaluate.confusion import confusion_matrix, confusions, most_confused_classes
from halftone.evaluate.run_record import TestPredictions


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1), st.permutations(range(8)))
def test_counts_agree_with_scikit_learn(pairs, order):
    labels, predictions = np.array(pairs).T
    outcomes = TestPredictions.pack(labels, predictions, 8)
    expected = metrics.confusion_matrix(labels, predictions, labels=range(8))
    assert confusion_matrix(outcomes, order[:5]).tolist() == expected[np.ix_(order[:5], order[:5])].tolist()
    found = confusions(outcomes)
    assert all(expected[label, prediction] == images for label, prediction, images in found)
    assert [each.images for each in found] == sorted((each.images for each in found), reverse=True)
    assert sum(each.images for each in found) == (labels != predictions).sum()


def test_the_commonest_mistakes_choose_the_classes():
    outcomes = TestPredictions.pack(np.array([5, 900, 900, 1]), np.array([6, 30, 30, 1]), 1000)
    assert most_confused_classes(outcomes, 5) == [900, 30, 5, 6, 0]
