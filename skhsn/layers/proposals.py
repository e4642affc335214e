"""Q(z | x) for a latent layer that is sampled, as a function of its encoder's outputs.

Outputs are (n_rows, K or 1, n_outputs) and noise is uniform, (n_rows, K, size). Outputs of zero
give a broad distribution: a standard normal, or fair bits.
"""

import numpy as np
from scipy.special import expit, ndtri

from skhsn.layers.gaussian import HALF_LOG_2PI
from skhsn.layers.network import Outputs
from skhsn.layers.tuning import ENCODER_PRIOR

_SMOOTHING = 4.0  # beta of the spike-and-exponential distribution
_LOG_STD_RANGE = 7.0


class NormalProposal:
    """Independent normals; the outputs are means, then log standard deviations."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.outputs = Outputs.of((2 * size, *ENCODER_PRIOR, 0, 1))
        self.initial_bias = np.repeat([0.0, np.log(0.6)], size)
        self.initial_gain = 0.8

    def _log_std(self, outputs: np.ndarray) -> np.ndarray:
        return _LOG_STD_RANGE * np.tanh(outputs[..., self.size :] / _LOG_STD_RANGE)

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., : self.size]

    def through_mean(self, outputs: np.ndarray, d_mean: np.ndarray) -> np.ndarray:
        """A derivative in the mean as one in the outputs."""
        return np.concatenate([d_mean, np.zeros(d_mean.shape)], axis=-1)

    def std(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(self._log_std(outputs))

    def widened(self, outputs: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The outputs for rows of which only this share of the cells is known."""
        log_std = outputs[..., self.size :]
        log_std = np.minimum(log_std - np.log(share), np.maximum(log_std, 0))
        return np.concatenate([self.mean(outputs), log_std], axis=-1)

    def draw(self, outputs: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the next decoder's inputs."""
        values = self.mean(outputs) + self.std(outputs) * ndtri(noise)
        return values, values

    def log_prob(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        log_std = self._log_std(outputs)
        white = (values - self.mean(outputs)) * np.exp(-log_std)
        return -(0.5 * white**2 + log_std + HALF_LOG_2PI).sum(axis=-1)

    def score(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The derivative of `log_prob` in the outputs."""
        log_std = self._log_std(outputs)
        white = (values - self.mean(outputs)) * np.exp(-log_std)
        slope = 1 - (log_std / _LOG_STD_RANGE) ** 2
        return np.concatenate([white * np.exp(-log_std), (white**2 - 1) * slope], axis=-1)

    def pathwise(
        self, outputs: np.ndarray, inputs: np.ndarray, d_inputs: np.ndarray, share: np.ndarray
    ) -> np.ndarray:
        """The derivative at fixed noise, through the values and through ``-share * log_prob``."""
        slope = 1 - (self._log_std(outputs) / _LOG_STD_RANGE) ** 2
        d_log_std = d_inputs * (inputs - self.mean(outputs)) + share[..., None]
        return np.concatenate([d_inputs, d_log_std * slope], axis=-1)


class BitsProposal:
    """Independent spins; the outputs are logits.

    If `smoothed`, the next decoder takes 2 zeta - 1, where zeta is 0 for a down spin and follows a
    rising exponential on [0, 1] for an up one (Rolfe, 2016). That is continuous in the logits.
    """

    def __init__(self, size: int, smoothed: bool) -> None:
        self.size, self.smoothed = size, smoothed
        self.outputs = Outputs.of((size, *ENCODER_PRIOR, 0, 1))
        self.initial_bias = np.zeros(size)
        self.initial_gain = 3.0

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return np.tanh(outputs / 2)

    def through_mean(self, outputs: np.ndarray, d_mean: np.ndarray) -> np.ndarray:
        return d_mean * self.std(outputs) ** 2 / 2

    def std(self, outputs: np.ndarray) -> np.ndarray:
        return np.sqrt(1 - self.mean(outputs) ** 2)

    def widened(self, outputs: np.ndarray, share: np.ndarray) -> np.ndarray:
        return outputs * share

    def draw(self, outputs: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        up = np.maximum(expit(outputs), 1e-12)
        spins = np.where(noise < up, 1, -1).astype(np.int8)
        return spins, smooth(spins, noise / up) if self.smoothed else spins.astype(np.float64)

    def log_prob(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, -outputs * values).sum(axis=-1)

    def score(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (values > 0) - expit(outputs)

    def pathwise(
        self, outputs: np.ndarray, inputs: np.ndarray, d_inputs: np.ndarray, share: np.ndarray
    ) -> np.ndarray:
        """The derivative through zeta alone: `log_prob` is not continuous in the logits."""
        slope = 2 / _SMOOTHING * np.expm1(_SMOOTHING * (1 - inputs) / 2) * expit(-outputs)
        return np.where(inputs > -1, d_inputs * slope, 0)


def smooth(spins: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """2 zeta - 1 for each spin, from noise that is uniform where the spin is up."""
    height = np.where(spins > 0, 1 - noise, 0)
    return 2 / _SMOOTHING * np.log1p(height * np.expm1(_SMOOTHING)) - 1
