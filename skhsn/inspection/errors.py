"""Standard errors of one machine's b, W and gamma."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, gen_batches

from skhsn._checks import check_weight
from skhsn._numerics.resampling import systematic
from skhsn.estimators.base import Inside
from skhsn.estimators.qbm import QBM
from skhsn.estimators.shots import Shots, TwoBases, coordinates_of
from skhsn.estimators.threads import single_threaded_blas
from skhsn.inspection.access import fitted_model
from skhsn.inspection.names import unit_names
from skhsn.ising import Graph, IsingBatch, tables
from skhsn.ising.chains import schedule
from skhsn.ising.pieces import ChainFactory
from skhsn.ising.response import Coordinates, block_inverse, measure_response, path_moments
from skhsn.layers.machine import gamma_ceiling

_MIN_PATHS, _PATHS_PER_PARAMETER, _ANNEALING_STEPS = 2**17, 50, 64  # errors good to a few per cent
_MAX_TABULATED_QUBITS = 10  # time grows fivefold with each more
_MIN_ROWS, _ROWS_PER_PARAMETER, _CLAMPED_SWEEPS = 8192, 20, 16
_STEP = 1e-4
_NO_CURVATURE = 1e-10
_UNBOUNDED = 100.0  # an error beyond this says only that there is no bound


def standard_errors(
    qbm: Any,
    X: ArrayLike,
    X_transverse: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
) -> Bunch:
    """The standard errors of a `QBM`'s b, W and gamma, without refitting.

    An estimate plus or minus 1.96 errors is a 95% interval, if the rows are independent shots of a
    state that the machine can take. What the rows do not bound gets a large or infinite error: a
    qubit that never flips, a pair that never shows one of its four outcomes, and mostly gamma
    without `X_transverse`.

    With `X_transverse`, the noise of the shots' moments is carried through the Hessian of log Z.
    Without, the errors come from the Fisher information of `X`. They then leave out the pull of the
    priors and of early stopping, and those of b and W allow for any gamma that the model could
    have. To find which columns of a table are linked, use `edges`.

    Parameters
    ----------
    qbm : fitted QBM
        With at most 5,200 fields and couplings. Its sampler is not used: all is computed locally.
    X : array-like of shape (n_samples, n_features)
        The training rows, or shots in the Z basis.
    X_transverse : array-like of shape (n_shots, n_features), default=None
        The shots in the X basis that `fit` was given.
    sample_weight : array-like of shape (n_samples,), default=None
        As `fit` was given.

    Returns
    -------
    Bunch
        b, gamma : ndarray of shape (n_qubits,)
            The errors of ``biases_`` and ``transverse_fields_``; 0 for a gamma that is not learned.
        W : ndarray of shape (n_qubits, n_qubits)
            The errors of ``couplings_``; 0 for a pair that is not coupled.
        names : ndarray of shape (n_qubits,)
            The qubits.
        estimates : Bunch
            The model's own ``b``, ``W`` and ``gamma``.

    Examples
    --------
    >>> import numpy as np
    >>> from skhsn import QBM
    >>> from skhsn.inspection import standard_errors
    >>> rng = np.random.default_rng(0)
    >>> X, X_transverse = rng.random((2, 10_000, 2)) < [[[0.5]], [[0.88]]]
    >>> qbm = QBM(sampler="ctqmc", random_state=0).fit(X, X_transverse=X_transverse)
    >>> qbm.transverse_fields_.round(1), standard_errors(qbm, X, X_transverse).gamma.round(2)
    (array([1., 1.]), array([0.02, 0.02]))
    """
    if X_transverse is not None:
        X_transverse = fitted_model(qbm, X_transverse)[1]
    qbm, X = fitted_model(qbm, X)
    if not isinstance(qbm, QBM):
        raise TypeError(
            f"standard_errors takes a QBM, as a {type(qbm).__name__} has no single Hamiltonian. "
            "Use edges, or bootstrap_transverse_fields."
        )
    if X_transverse is not None and not qbm.n_transverse_shots_:
        raise ValueError(
            "This QBM was fitted without X_transverse, so those shots say nothing of its errors. "
            "Fit it with them first."
        )
    inside, rng = Inside(qbm), np.random.default_rng(qbm.seed_)
    coordinates = coordinates_of(inside.stack)
    with single_threaded_blas():
        if X_transverse is None:
            spins = inside.code(X).rows.values
            shots = Shots.of(spins, check_weight(sample_weight, len(spins)))
            variance = _of_one_basis(shots, coordinates, rng)
        else:
            both = inside.two_bases(X, X_transverse, sample_weight)
            shots, variance = both.z, _of_two_bases(both, rng)
    graph, errors = coordinates.machine.graph, np.sqrt(np.maximum(variance, 0))
    errors[: coordinates.n_classical][_is_separated(shots, graph)] = np.inf
    errors[errors > _UNBOUNDED] = np.inf
    found = coordinates.ising(errors)
    if X_transverse is not None:
        _warn_of_slices(coordinates.machine, np.median(errors))
    return Bunch(
        b=found.b[0],
        W=graph.to_dense(found.couplings[0]),
        gamma=found.gamma[0] if coordinates.n_gammas else np.zeros(graph.n_qubits),
        names=unit_names(qbm, 0),
        estimates=Bunch(b=qbm.biases_, W=qbm.couplings_, gamma=qbm.transverse_fields_),
    )


def _of_two_bases(shots: TwoBases, rng: np.random.Generator) -> np.ndarray:
    coordinates = shots.coordinates
    n_paths = max(_MIN_PATHS, _PATHS_PER_PARAMETER * coordinates.size)
    response = measure_response(coordinates, coordinates.vector(), n_paths, _ANNEALING_STEPS, rng)
    inverse = response.inverse(ridge=1 / n_paths, least=_NO_CURVATURE)
    # An outcome that no shot showed may still have a chance of one in that many.
    covariance = shots.covariance() + np.diag(shots.n_shots**-2.0)
    variance = ((inverse @ covariance) * inverse).sum(axis=1)
    gammas = slice(coordinates.n_classical, None)
    most = coordinates.machine.n_qubits / coordinates.n_gammas
    variance[gammas][shots.moments[gammas] >= most] = np.inf
    return variance


def _warn_of_slices(ising: IsingBatch, typical_error: float) -> None:
    """Slicing moves a parameter by about the square of a qubit's energy over 3 T^2."""
    squares = np.square(ising.b).sum() + np.square(ising.gamma).sum()
    squares = (squares + 2 * np.square(ising.couplings).sum()) / ising.n_qubits
    if ising.n_slices and (bias := squares / (3 * ising.n_slices**2)) > typical_error:
        warnings.warn(
            f"These errors leave out that of the model's {ising.n_slices} slices, which is roughly "
            f'{bias:.1g} for a real quantum state. Fit with sampler="ctqmc", or raise n_slices.',
            stacklevel=3,
        )


def _of_one_basis(shots: Shots, coordinates: Coordinates, rng: np.random.Generator) -> np.ndarray:
    n_rows, first_gamma = shots.weight.sum(), coordinates.n_classical
    if not n_rows:
        return np.full(coordinates.size, np.inf)
    if coordinates.machine.n_qubits <= _MAX_TABULATED_QUBITS:
        information, noise = _tabulated_information(shots, coordinates), _NO_CURVATURE
    else:
        information, noise = _sampled_information(shots, coordinates, rng)
    information[np.diag_indices(first_gamma)] += _NO_CURVATURE
    variance = block_inverse(information, first_gamma, noise, _NO_CURVATURE).diagonal() / n_rows
    # However little the rows say, gamma lies within its range, which bounds b and W too.
    within_range = 12 / gamma_ceiling(coordinates.machine.n_slices) ** 2 / n_rows
    gammas = np.arange(first_gamma, coordinates.size)
    information[gammas, gammas] += within_range
    bounded = block_inverse(information, first_gamma, noise + within_range, within_range)
    variance[:first_gamma] = bounded.diagonal()[:first_gamma] / n_rows
    return variance


def _tabulated_information(shots: Shots, coordinates: Coordinates) -> np.ndarray:
    """The covariance over the rows of the slopes of their exact log-probabilities."""
    vector = coordinates.vector()
    steps = _STEP * np.vstack([np.zeros(len(vector)), np.eye(len(vector))])
    log_prob = tables.log_tables(coordinates.ising(vector + steps))
    chances = np.exp(log_prob[0])
    weighted = chances * (log_prob[1:] - log_prob[0]) / _STEP
    scores = np.empty((len(shots.weight), len(vector)))
    for rows in gen_batches(len(scores), 1024):
        allowed = tables.agreeing_states(shots.spins[rows]).astype(np.float64)
        scores[rows] = allowed @ weighted.T / np.maximum(allowed @ chances, 1e-300)[:, None]
    return np.atleast_2d(np.cov(scores.T, aweights=shots.weight, ddof=0))


def _sampled_information(
    shots: Shots, coordinates: Coordinates, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The same from clamped chains, and its noise in gamma. Each row has two independent chains, as
    the noise of one would pass for information."""
    ising, size = coordinates.machine, coordinates.size
    n_rows = max(_MIN_ROWS, _ROWS_PER_PARAMETER * size)
    drawn = shots.spins[systematic(shots.weight, n_rows, rng.random())]
    is_fixed = ising.n_slices == 1 and drawn.all()
    factory, sums, products = ChainFactory(ising), np.zeros((2, size)), np.zeros((size, size))
    squared_gap = 0.0
    for rows in gen_batches(n_rows, 512):
        clamp = np.tile(drawn[rows], (2, 1))
        seeds = rng.integers(2**64, size=len(clamp), dtype=np.uint64)
        chains = factory.chains(np.zeros(len(clamp), np.int64), clamp, seeds)[0]
        chains.restart()
        n_sweeps, scores = 1 if is_fixed else _CLAMPED_SWEEPS, np.zeros((len(clamp), size))
        chains.anneal(schedule(n_sweeps))
        for _ in range(n_sweeps):
            chains.settle(1)
            scores += coordinates.fold(*path_moments(chains)) / n_sweeps
        one, other = np.split(scores, 2)
        sums += one.sum(axis=0), other.sum(axis=0)
        products += one.T @ other
        squared_gap += np.square(one - other)[:, coordinates.n_classical :].sum() / 2
    cross = products / n_rows - np.outer(*sums) / n_rows**2
    noise = 3 * squared_gap / n_rows / np.sqrt(max(1, coordinates.n_gammas) * n_rows)
    information, first = (cross + cross.T) / 2, slice(coordinates.n_classical)
    values, vectors = np.linalg.eigh(information[first, first])
    information[first, first] = vectors * np.where(values > -values[0], values, 0) @ vectors.T
    return information, noise + _NO_CURVATURE


def _is_separated(shots: Shots, graph: Graph) -> np.ndarray:
    """The b and W that would have to be infinite, to explain an outcome that never occurs."""
    sides = [(shots.spins == sign).astype(np.float32) for sign in (1, -1)]
    seen = np.array([(a.T @ b)[graph.first, graph.second] > 0 for a in sides for b in sides])
    is_stuck = sides[0].any(axis=0) ^ sides[1].any(axis=0)
    # Pairs that no row holds together, as with hidden qubits, are not known to miss an outcome.
    edges = seen.any(axis=0) & ~seen.all(axis=0)
    ends = np.append(graph.first[edges], graph.second[edges])
    is_stuck[ends] = True
    return np.append(is_stuck, edges)
