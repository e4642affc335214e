"""Synthetic data whose true distribution is known."""

from __future__ import annotations

import numpy as np

from skhsn._checks import Seed, check_count, check_number, check_option, make_rng
from skhsn.estimators.rows import distinct_rows, merge_rows

__all__ = ["make_prototypes"]

_MAX_ENUMERATED_PAIRS = 16


def make_prototypes(
    n_samples: int = 100,
    *,
    n_features: int = 8,
    n_prototypes: int = 20,
    n_pairs: int = 5,
    flip_probability: float = 1 / 3,
    return_probabilities: bool = False,
    random_state: Seed = None,
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Binary rows made from random prototypes by flipping pairs of bits together.

    The defaults are the paper's synthetic task (section 3.1). Each row starts as one of the
    prototypes, chosen uniformly. Each pair of bits is then active with `flip_probability`, and a
    bit that is in any active pair is flipped, once.

    Parameters
    ----------
    n_samples : int, default=100
        Number of rows. Draw training and test rows in one call and split them: another seed gives
        another distribution.
    n_features : int, default=8
        Bits per row, at least 2.
    n_prototypes : int, default=20
        Number of prototypes, each drawn uniformly and independently.
    n_pairs : int, default=5
        Number of pairs, each drawn uniformly and independently. All prototypes share them.
    flip_probability : float, default=1/3
        Chance that a pair is active in a row.
    return_probabilities : bool, default=False
        Also return each row's true probability. This allows at most 16 pairs.
    random_state : int, RandomState, Generator or None, default=None
        Draws the prototypes and pairs, which do not depend on `n_samples`, and then the rows.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        Integers, 0 or 1.
    probabilities : ndarray of shape (n_samples,)
        Only with `return_probabilities`. The mean of their logs is the log-likelihood of the
        true model, which no other beats in expectation.

    Examples
    --------
    >>> import numpy as np
    >>> from skhsn.datasets import make_prototypes
    >>> X, probabilities = make_prototypes(300, return_probabilities=True, random_state=0)
    >>> X.shape
    (300, 8)
    >>> bool(np.log(probabilities).mean() > np.log(1 / 256))
    True
    """
    check_count(n_samples, "n_samples")
    check_count(n_features, "n_features", low=2)
    check_count(n_prototypes, "n_prototypes")
    check_count(n_pairs, "n_pairs", low=0)
    if check_number(flip_probability, "flip_probability") > 1:
        raise ValueError(f"flip_probability must be between 0 and 1; got {flip_probability}.")
    check_option(return_probabilities, "return_probabilities", (False, True))
    if return_probabilities and n_pairs > _MAX_ENUMERATED_PAIRS:
        raise ValueError(
            "return_probabilities sums over every subset of the pairs, so n_pairs must be at most "
            f"{_MAX_ENUMERATED_PAIRS}; got {n_pairs}."
        )

    rng = make_rng(random_state)
    prototypes = rng.integers(2, size=(n_prototypes, n_features), dtype=bool)
    pairs = rng.permuted(np.tile(np.arange(n_features) < 2, (n_pairs, 1)), axis=1)
    active = rng.random((n_samples, n_pairs)) < flip_probability
    # A product of boolean matrices is an "or", so a bit in two active pairs flips once.
    X = rng.choice(prototypes, n_samples) ^ (active @ pairs)
    if return_probabilities:
        return X.astype(int), _probabilities(X, prototypes, pairs, flip_probability)
    return X.astype(int)


def _probabilities(
    X: np.ndarray, prototypes: np.ndarray, pairs: np.ndarray, flip_probability: float
) -> np.ndarray:
    flips, chance = np.zeros_like(X[:1]), np.ones(1)
    for pair in pairs:
        chance = np.outer([1 - flip_probability, flip_probability], chance).ravel()
        flips, chance = merge_rows(np.vstack([flips, flips | pair]), chance)

    rows, inverse = distinct_rows(X)
    total = np.zeros(len(rows))
    for prototype in prototypes:
        outcomes, index = distinct_rows(np.vstack([prototype ^ flips, rows]))
        total += np.bincount(index[: len(flips)], chance, len(outcomes))[index[len(flips) :]]
    return total[inverse] / len(prototypes)
