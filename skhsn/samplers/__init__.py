"""Samplers of quantum Boltzmann machines, behind one interface."""

from skhsn.samplers.annealer import AnnealerSampler
from skhsn.samplers.auxiliary import AuxSampler, breakpoint_energy
from skhsn.samplers.base import BudgetExhausted, Context, Sampler
from skhsn.samplers.ctqmc import CTQMCSampler
from skhsn.samplers.exact import ExactSampler
from skhsn.samplers.trotter import TrotterSampler

__all__ = [
    "AnnealerSampler",
    "AuxSampler",
    "BudgetExhausted",
    "CTQMCSampler",
    "Context",
    "ExactSampler",
    "Sampler",
    "TrotterSampler",
    "breakpoint_energy",
]
