"""The clamped phase from a compact binary energy, with importance weights (paper 2.2 and A.1)."""

from skhsn.samplers.auxiliary.breakpoint_code import breakpoint_energy
from skhsn.samplers.auxiliary.sampler import AuxSampler

__all__ = ["AuxSampler", "breakpoint_energy"]
