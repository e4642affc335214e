"""A penalty on couplings that each fit chooses for itself.

A coupling's z-score is its unpenalised estimate over that estimate's sampling noise, averaged as
training goes. Couplings whose score is below a threshold t are held at 0. The others shrink to
z - t^2 / z (Breiman's garrote), which spares strong ones. t minimises Stein's unbiased estimate of
the resulting error, so it is high where most pairs are noise, and low where few are.
"""

import numpy as np

from skhsn._numerics.compile import kernel
from skhsn.ising import Graph, Problems

_FIRST_THRESHOLD = 1.0  # until the scores are known; partial_fit seldom gets that far
# A wide table's least threshold. Less lets couplings take over the collective modes, which belong
# to the latent layers. It halves at _NARROW qubits.
_LEAST_THRESHOLD, _NARROW = 0.5, 20
_WARM_UP = 20  # steps before any coupling is held; fewer judge by the noise of a batch
_WINDOW = 0.1  # share of the steps so far that scores average over; more lags, and less is noisy
_REVIEW_EVERY = 8  # steps; a review costs about as much as a step's penalties
_ROWS = 64  # of a batch, to estimate variances from; more cost time
_CONSTRAINT_SCORE = 5.0  # standard errors; fewer exempt some pairs of a wide table by chance
_RIDGE = 1e-4  # keeps exact constraints invertible
_SCORES = np.arange(0.025, 5, 0.05)  # the histogram's bins; the last takes all larger scores


class CouplingPenalty:
    """The pairs that are `exempt` go unpenalised, as do those with one of the last `n_hidden`
    qubits: they help only together, so none would stand out alone."""

    def __init__(self, graph: Graph, exempt: np.ndarray | None = None, n_hidden: int = 0) -> None:
        self.exempt = np.flatnonzero(graph.second >= graph.n_qubits - n_hidden)
        self.has_hidden = n_hidden > 0
        if exempt is not None:
            self.exempt = np.union1d(self.exempt, exempt)
        self.graph, self.n_steps, self.threshold = graph, 0, _FIRST_THRESHOLD
        self.scores = np.zeros(graph.n_edges, np.float32)
        self.variance = np.zeros((2, graph.n_qubits))

    def update(
        self,
        couplings: np.ndarray,
        gradient: np.ndarray,
        slopes: np.ndarray,
        variance: np.ndarray,
        n_rows: float,
    ) -> None:
        """Take in a step's gradient and its `residual_variances`, and write to `slopes` the
        penalty on each coupling's size, in nats per row. It is infinite for those held at 0."""
        self.n_steps += 1
        blend = 1 / min(self.n_steps, _WARM_UP / 2 + _WINDOW * self.n_steps)
        self.variance += blend * (variance - self.variance)
        spread = np.sqrt(self.variance.min(axis=0) + 1 / n_rows).astype(np.float32)
        is_warm = self.n_steps >= _WARM_UP
        # Hidden qubits take over from couplings that are held, and do their job worse.
        threshold = self.threshold / (1 + self.has_hidden * n_rows / self.graph.n_edges)
        settings = map(np.float32, (n_rows**0.5, blend, threshold, threshold * is_warm))
        pairs = (self.graph.first, self.graph.second, spread)
        scatter = _update(pairs, couplings, gradient, self.scores, slopes, *settings)
        slopes[self.exempt] = 0
        if self.n_steps >= _WARM_UP - 1 and (self.n_steps + 1 - _WARM_UP) % _REVIEW_EVERY == 0:
            # What averaging leaves of the batches' noise adds to that of the rows.
            noise = np.sqrt(1 + scatter * blend / 2)
            least = _LEAST_THRESHOLD * self.graph.n_qubits / (self.graph.n_qubits + _NARROW)
            self.threshold = noise * max(least, best_threshold(self.scores / noise))


def residual_variances(fields: np.ndarray, centre: np.ndarray, problems: Problems) -> np.ndarray:
    """Two upper bounds on what the parent leaves of each qubit's variance, counting 0 where it is
    missing: about the mean that its field alone would give, and about the centre."""
    machine, clamp, weight = problems.take(slice(None, None, 1 + len(problems.weight) // _ROWS))
    share, is_seen = weight / weight.sum(), clamp != 0
    residuals = (clamp - np.tanh(fields[machine])) * is_seen
    return np.array([share @ residuals**2, (share @ is_seen) * (1 - centre**2)])


def constrained_pairs(graph: Graph, rows: np.ndarray) -> np.ndarray:
    """The edges whose qubits are far more dependent given the others than on their own.

    In a one-hot group no pair stands out from noise, but together they obey an exact constraint.
    """
    n_spare = len(rows) - graph.n_qubits
    if n_spare <= _CONSTRAINT_SCORE**2:
        return np.empty(0, np.int64)
    covariance = rows.T @ rows / len(rows) + _RIDGE * np.eye(graph.n_qubits)
    marginal, partial = (
        np.abs(matrix[graph.first, graph.second])
        / np.sqrt(matrix.diagonal()[graph.first] * matrix.diagonal()[graph.second])
        for matrix in (covariance, np.linalg.inv(covariance))
    )
    return np.flatnonzero(partial - marginal > _CONSTRAINT_SCORE / np.sqrt(n_spare))


def best_threshold(scores: np.ndarray) -> float:
    """The garrote's threshold with the least estimated risk, for scores with unit normal noise."""
    bins = np.minimum(np.abs(scores) * (0.5 / _SCORES[0]), len(_SCORES) - 1).astype(np.int64)
    counts, squares = np.bincount(bins, minlength=len(_SCORES)), _SCORES**2
    squares[-1] *= 4
    t = (_SCORES - _SCORES[0])[:, None]
    risk = np.where(t > _SCORES, squares, 2 + (t**4 + 2 * t**2) / squares) @ counts
    return float(t[risk.argmin(), 0])


@kernel
def _update(
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    couplings: np.ndarray,
    gradient: np.ndarray,
    scores: np.ndarray,
    slopes: np.ndarray,
    root_n: float,
    blend: float,
    threshold: float,
    held_below: float,
) -> float:
    """Returns the mean square of this step's scores about their averages."""
    first, second, spread = pairs
    scatter = 0.0
    for edge in range(len(scores)):
        sigma = spread[np.uint32(first[edge])] * spread[np.uint32(second[edge])]
        size = np.float32(couplings[edge]) * sigma * root_n
        change = size + np.float32(gradient[edge]) * root_n / sigma - scores[edge]
        scores[edge] += blend * change
        scatter += change * change
        if abs(scores[edge]) < held_below:
            slopes[edge] = np.inf
        else:
            shrinkage = np.sqrt(size * size / 4 + threshold * threshold) - abs(size) / 2
            slopes[edge] = shrinkage * sigma / root_n
    return scatter / max(1, len(scores))
