"""The last steps of a fit of a lone machine, which set the odds of its wells.

With no latent layer above it, a machine holds the data's clusters as wells. Their odds move by many
nats when all its weights take one step in concert, so they swing throughout training, and averaged
weights get them wrong at little cost in likelihood. Newton's steps on the fields settle them.
"""

from collections.abc import Callable

import numpy as np

# Wells show as principal components of at least this variance. Less also refits, with the chains'
# noise, directions that training has already settled.
_STIFF_VARIANCE = 3.0
# The share of Newton's step that is taken grows while a well is still far off, and shrinks at each
# turn, which in the end averages the noise. Faster growth overshoots.
_FIRST_GAIN, _MOST_GAIN, _GROWTH, _SHRINKAGE = 0.3, 3.0, 1.15, 0.6


def balanced_fields(
    fields: np.ndarray,
    spins: np.ndarray,
    gradient: Callable[[np.ndarray], np.ndarray],
    n_steps: int,
) -> np.ndarray:
    """Fields at which `gradient` vanishes along the leading components of the centred `spins`."""
    _, spread, axes = np.linalg.svd(spins / np.sqrt(len(spins)), full_matrices=False)
    is_stiff = spread**2 > _STIFF_VARIANCE * (1 + np.sqrt(spins.shape[1] / len(spins))) ** 2 / 2
    if not is_stiff.any():
        return fields
    whitening = axes[is_stiff] / spread[is_stiff, None]
    gain, last = _FIRST_GAIN, np.zeros(len(whitening))
    for step in range(n_steps):
        move = whitening @ gradient(fields)  # in standard deviations of the data
        gain = max(gain * (_GROWTH if move @ last >= 0 else _SHRINKAGE), _FIRST_GAIN / 4)
        gain, last = min(gain, _MOST_GAIN * (1 - step / n_steps) ** 2), move
        fields = fields + gain / max(1, float(np.linalg.norm(move))) * (move @ whitening)
    return fields
