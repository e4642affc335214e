"""Transverse-field Ising models: batches of Hamiltonians, exact tables, chains and estimates."""

from skhsn.ising.batch import Graph, IsingBatch, Moments, Problems, check_n_slices
from skhsn.ising.hamiltonian import TransverseIsing

__all__ = ["Graph", "IsingBatch", "Moments", "Problems", "TransverseIsing", "check_n_slices"]
