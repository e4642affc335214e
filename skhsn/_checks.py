"""Parameter checks whose errors name the parameter."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_scalar

Seed = int | np.random.RandomState | np.random.Generator | None

MAX_WIDTH = 4096  # of a latent or a hidden layer


def check_count(value: Any, name: str, low: int = 1, high: int | None = None) -> int:
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not a bool.")
    return int(check_scalar(value, name, Integral, min_val=low, max_val=high))


def check_number(value: Any, name: str, positive: bool = False) -> float:
    """A finite number that is at least zero, or above zero if `positive`."""
    check_scalar(value, name, Real, min_val=0, include_boundaries="neither" if positive else "left")
    if not np.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}.")
    return float(value)


def check_option(value: Any, name: str, options: Collection[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def check_weight(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = check_array(
        sample_weight, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight"
    )
    if weight.shape != (n_rows,) or not weight.any():
        raise ValueError(f"sample_weight must have shape ({n_rows},) and not be all zero.")
    return weight


def make_rng(random_state: Seed) -> np.random.Generator:
    """A generator from scikit-learn's `random_state`; None leaves NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        check_count(random_state, "random_state", low=0)
    return np.random.default_rng(random_state)
