"""Measures the CPU time of the array API at three sizes, against refitting scikit-learn at every query.

python -m benchmarks.array_api
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from threadpoolctl import threadpool_limits

from activesearch.geometry import Array
from activesearch.search.difficulty import difficulty
from activesearch.search.empirical import estimate_covariance
from activesearch.search.vsle import VSLE

QUERY_COUNT, LENGTH_SCALE, PRIOR = 100, 9.0, 0.1


def search_with_vsle(features: Array, labels: Array, neighbours: int | None = None) -> list[int]:
    """Return the indices of the first `QUERY_COUNT` candidates that VSLE queries."""
    search = VSLE(features, PRIOR, scale=LENGTH_SCALE, neighbours=neighbours)
    return [index for index, _ in islice(search.run(labels.__getitem__), QUERY_COUNT)]


def search_with_sklearn(features: Array, labels: Array) -> list[int]:
    """Return the same indices as `search_with_vsle`, by refitting a Gaussian process at each query."""
    regressor = GaussianProcessRegressor(Matern(LENGTH_SCALE, nu=0.5), alpha=1e-6, optimizer=None)
    queried_indices = [0]
    while len(queried_indices) < QUERY_COUNT:
        regressor.fit(features[queried_indices], labels[queried_indices] - PRIOR)
        estimates = regressor.predict(features)
        estimates[queried_indices] = -np.inf
        queried_indices.append(int(estimates.argmax()))
    return queried_indices


def measure_cpu_seconds(function: Callable[[Array, Array], object], features: Array, labels: Array) -> float:
    start_time = time.process_time()
    function(features, labels)
    return time.process_time() - start_time


def main() -> None:
    functions = {
        "exact": search_with_vsle,
        "3-nearest": partial(search_with_vsle, neighbours=3),
        "scikit-learn": search_with_sklearn,
        "difficulty": difficulty,
        "covariance": lambda features, labels: estimate_covariance([(features, labels)]),
    }
    print("candidates", *functions, sep="\t")
    for candidate_count in 100, 500, 5000:
        features = np.random.default_rng(0).normal(size=(candidate_count, 45))
        labels = np.arange(candidate_count) % 50 == 7
        assert search_with_vsle(features, labels) == search_with_sklearn(features, labels)
        durations = [measure_cpu_seconds(function, features, labels) for function in functions.values()]
        print(candidate_count, *(f"{duration:.3f}" for duration in durations), sep="\t")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
