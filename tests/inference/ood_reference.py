import numpy as np
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from sklearn.covariance import empirical_covariance
from sklearn.preprocessing import normalize


def whitened_distances(train, labels, val):
    """The index's distances for `val`, by SciPy and the whole covariance (up to 128 features)."""
    classes = np.unique(labels)
    centre = np.mean([train[labels == one].mean(0) for one in classes], 0)
    train, val = normalize(train - centre).astype(float), normalize(val - centre)
    means = np.stack([train[labels == one].mean(0) for one in classes])
    covariance = empirical_covariance(train - means[labels], assume_centered=True)
    whitening = fractional_matrix_power(
        np.eye(len(centre)) + 512 * covariance / covariance.trace(), -0.5
    ).real
    angles, squares = (
        cdist(val @ whitening, means @ whitening, kind).min(1) for kind in ("cosine", "sqeuclidean")
    )
    return angles + squares * angles.std() / squares.std()
