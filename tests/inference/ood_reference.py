import numpy as np
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from sklearn.covariance import empirical_covariance
from sklearn.neighbors import NearestNeighbors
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
    to_mean = cdist(val @ whitening, means @ whitening, "cosine").min(1)
    to_neighbour = NearestNeighbors(n_neighbors=5, metric="cosine").fit(train).kneighbors(val)[0][:, -1]
    return to_neighbour + to_mean * to_neighbour.std() / to_mean.std()
