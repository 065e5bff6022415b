"""dcor's permutation test, at its best."""

import dcor
import numpy as np

# With some versions of array-api-compat, dcor does not recognise NumPy's arrays. It then passes over its SciPy
# path for distances, for a slower one that needs 48 GB at 20,000 rows of 16 columns.
dcor.distances._can_be_numpy_double = lambda x: True


def dcor_p(x: np.ndarray, y: np.ndarray, permutations: int) -> float:
    return dcor.independence.distance_covariance_test(x, y, num_resamples=permutations, random_state=0).pvalue
