"""What a world-line would look like in equilibrium with its neighbours: calibration's yardstick.

These redraws are compared with an annealer's reads, and never take their place.
"""

import numpy as np
from scipy.special import expit

from skhsn.samplers.annealer.lattice import SpinModels

_SIGNS = np.array([1.0, -1.0])


def redraw_lines(models: SpinModels, spins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each line of `spins`, (n_models, n_spins), exactly, given the other lines."""
    lattice = models.lattice
    n_slices, in_slices = lattice.n_slices, np.arange(len(lattice.first)) < lattice.n_slice_bonds
    fields = models._replace(couplings=models.couplings * in_slices).local_fields(spins)
    onward = np.zeros_like(fields)  # the coupling of each spin to the next slice
    onward[:, lattice.first[~in_slices]] = models.couplings[:, ~in_slices]
    shape = (len(spins), n_slices, lattice.n_qubits)
    fields, onward = (part.reshape(shape).swapaxes(0, 1) for part in (fields, onward))

    # tails[k][a, b] is the log-weight of slices k and later, with sign a in slice 0 and b in k.
    sign = _SIGNS[:, None, None]
    tails = [sign * (fields[-1] + sign[:, None] * onward[-1])]
    for k in reversed(range(n_slices - 1)):
        up, down, pull = tails[0][:, :1], tails[0][:, 1:], sign * onward[k]
        tails.insert(0, sign * fields[k] + np.logaddexp(up + pull, down - pull))

    def draw(log_odds: np.ndarray) -> np.ndarray:
        return np.where(rng.random(log_odds.shape) < expit(log_odds), 1, -1).astype(np.int8)

    lines = [draw(tails[0][0, 0] - tails[0][1, 1])]
    for k in range(1, n_slices):
        ahead = np.where(lines[0] > 0, *(tails[k][:, 0] - tails[k][:, 1]))
        lines.append(draw(ahead + 2 * onward[k - 1] * lines[-1]))
    return np.where(models.clamp == 0, np.stack(lines, axis=1).reshape(spins.shape), models.clamp)
