"""Tracking an annealer's effective inverse temperature from its own reads."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from skhsn.samplers.annealer.lattice import SpinModels

_BETA_RANGE = (0.05, 100.0)
_MAX_LOG_STEP = 1.5
# Precisions of log beta. The cap keeps old reads from outvoting a drift.
_FIRST_PRECISION, _MAX_PRECISION = 4.0, 4e4
_TOLERANCE = 0.03
# A spin that opposes a stronger field is more likely a readout error than a thermal excitation.
_MAX_FIELD = 3.0
MAX_SPINS = 200_000  # fix log beta to about 0.5%


def alignments(models: SpinModels, spins: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Each spin times the field upon it, over the usable reads that say something about beta."""
    model, read = np.nonzero(usable)
    stride = max(1, len(model) * models.lattice.n_spins // MAX_SPINS)
    states = spins[model[::stride], read[::stride]]
    values = (states * models.take(model[::stride]).local_fields(states)).ravel()
    return values[(values != 0) & (np.abs(values) < _MAX_FIELD)]


class Temperature(NamedTuple):
    """An estimate of beta, in the annealer's units of energy."""

    beta: float
    precision: float = _FIRST_PRECISION

    def updated(self, aligned: np.ndarray) -> "Temperature":
        """The pseudolikelihood estimate, with this one as prior, from models scaled by 1 / beta.

        If the annealer is colder by a ratio r, a spin's alignment a has probability
        1 / (1 + exp(-2 r a)) given all other spins.
        """

        def slope(log_ratio: float) -> float:
            felt = np.exp(log_ratio) * aligned
            return felt @ (1 - np.tanh(felt)) - self.precision * log_ratio

        bound = np.copysign(_MAX_LOG_STEP, slope(0.0))
        step = bound if slope(bound) * bound > 0 else brentq(slope, 0.0, bound, xtol=1e-4)
        felt = np.exp(step) * aligned
        # Halved, because each bond is seen from both of its ends.
        precision = self.precision + felt**2 @ (1 - np.tanh(felt) ** 2) / 2
        return Temperature(float(self.beta * np.exp(step)), min(precision, _MAX_PRECISION))

    def confirms(self, beta: float) -> bool:
        """Whether this estimate is as close to `beta` as its noise allows."""
        noise = min(3 / np.sqrt(self.precision), _MAX_LOG_STEP / 3)
        return abs(np.log(self.beta / beta)) < _TOLERANCE + noise

    def bounded(self) -> "Temperature":
        """The same within plausible limits: an optimiser's estimate would grow without end."""
        return self._replace(beta=float(np.clip(self.beta, *_BETA_RANGE)))
