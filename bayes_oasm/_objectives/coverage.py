"""The coverage objective, as users declare it."""

import functools
from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from bayes_oasm._objectives.base import MatrixObjective
from bayes_oasm._objectives.coverage_gains import PackedCoverage, SparseCoverage
from bayes_oasm.protocols import ObjectiveSteps


class Coverage(MatrixObjective):
    """The total weight of the elements that the picks cover (Equations 26 and 28).

    An element pays `miss` times its weight once any pick covers it, and the rest of its weight
    once a hit covers it.

    Parameters
    ----------
    covers : array, DataFrame or SciPy sparse matrix, shape (items, elements)
        1 or True where the item covers the element, 0 or False elsewhere. A DataFrame's index
        is matched to the features' index.
    weights : array or Series, shape (elements,), optional
        What each element is worth, at least 0. The default is 1 for all.
    miss : float, from 0 to 1
        The share of an element's weight that a miss earns. The paper uses 0.1.
    """

    _NAME: ClassVar[str] = "covers"

    def __init__(self, covers: Any, weights: Any = None, miss: float = 0.0) -> None:
        super().__init__(covers, weights, miss)

    @property
    def covers(self) -> scipy.sparse.csr_array:
        """A copy of which item covers which element, as a sparse boolean array."""
        return self._matrix.copy()

    @functools.cached_property
    def steps(self) -> ObjectiveSteps:
        if np.ptp(self._weights) == 0:
            packed = PackedCoverage.from_matrix(self._matrix, float(self._weights[0]), self._miss)
            if packed is not None:
                return packed
        return SparseCoverage.from_matrix(self._matrix, self._weights, self._miss)

    def _checked(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        self._require(matrix, matrix.data == 1, "0 and 1", " Give the elements' values as weights.")
        return matrix.astype(bool)
