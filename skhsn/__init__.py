"""scikit-learn estimators for hybrid quantum-classical stochastic networks."""

from skhsn.estimators.classifier import MahalanobisKernelClassifier
from skhsn.ising import TransverseIsing

__version__ = "0.1.0"

__all__ = ["MahalanobisKernelClassifier", "TransverseIsing"]
