"""The pull on a machine's transverse fields, which keeps them small unless the rows support them.

Ordinary rows say little about gamma: b and W can make up for most of a change in it. Left alone, it
drifts along that valley and inflates them. The pull depends on the mean square of a machine's
fields, and fades as that grows. So it decides once whether there are any, and favours no qubit.
"""

import numpy as np

# More of each hides real fields, and less invents them.
_EVIDENCE = 2.0  # for a lone machine, times log(n_rows) / n_rows, as in Schwarz's criterion
_SAMPLER_NOISE = 0.005  # outweighs the drift that two noisy phases cause, however long the table is
_NETWORK_EVIDENCE = 2.0  # over sqrt(n_rows), for fields that vary with a parent
# Larger machines weigh their parents by estimates, whose error drives gamma up however long the
# table is. So their pull fades no further than at this many rows.
_EXACTLY_WEIGHED_QUBITS, _NOISE_ROWS = 10, 4000


def pull(gamma: np.ndarray, n_rows: float, is_lone: bool, is_noisy: bool) -> np.ndarray:
    """The penalty's derivative in each gamma, (n_machines, n_qubits), in nats per row."""
    fading = 1 / (1 + 3 * (gamma**2).mean(axis=1, keepdims=True))
    if is_lone:
        evidence = _EVIDENCE * np.log1p(n_rows) / n_rows if n_rows < np.inf else 0
        return (evidence + is_noisy * _SAMPLER_NOISE * fading) * fading * gamma
    if gamma.shape[1] > _EXACTLY_WEIGHED_QUBITS:
        n_rows = min(n_rows, _NOISE_ROWS)
    return _NETWORK_EVIDENCE / np.sqrt(n_rows) * fading * gamma
