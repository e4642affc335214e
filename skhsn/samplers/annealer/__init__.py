"""Sampling on annealers: neal, a D-Wave QPU, or any other dimod sampler."""

from skhsn.samplers.annealer.sampler import AnnealerSampler
from skhsn.samplers.annealer.storage import HoldsAnnealer

__all__ = ["AnnealerSampler", "HoldsAnnealer"]
