"""The references of `benchmarks.auxiliary` are themselves right."""

import numpy as np
import pytest

from benchmarks.auxiliary import exact_moments, heat_bath_moments, random_problem
from tests.samplers import path_oracle

ISING, CLAMP = random_problem(3, 6, seed=0)


@pytest.mark.parametrize("n_groups", [None, 1])
def test_exact_reference(n_groups):
    found = exact_moments(ISING, CLAMP, one_interval=n_groups == 1)
    exact, _ = path_oracle.moments_and_spread(ISING, CLAMP, n_groups)
    for value, expected in zip(found, exact, strict=True):
        np.testing.assert_allclose(value, expected, atol=1e-5)


def test_heat_bath_reference():
    path_oracle.assert_estimates(heat_bath_moments(ISING, CLAMP), ISING, CLAMP, 20_000, n_groups=1)
