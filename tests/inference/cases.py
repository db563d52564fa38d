"""Two-dimensional data whose posterior is far from Gaussian."""

import numpy as np

FEATURES = np.array([[3.0, 0.5], [2.0, -2.0], [-1.0, 3.0], [0.5, 0.5], [-2.5, -1.0], [0.0, 1.0]])
CASES = {
    "skewed": (np.array([0] * 9 + [1] * 3), np.array([True] * 11 + [False])),
    "separable": (np.array([0, 1, 4] * 8), np.array([True, True, False] * 8)),
}
