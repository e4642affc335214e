"""scikit-learn estimators for hybrid quantum-classical stochastic networks."""

from skhsn import datasets, inspection, layers, metrics, samplers
from skhsn._storage import _blank as _blank
from skhsn.estimators.classifier import MahalanobisKernelClassifier
from skhsn.estimators.conditional import ConditionalHSN
from skhsn.estimators.models import DVAE, HSN, QVAE, VAE, BMp, QBMh, QBMp, QVAEh
from skhsn.estimators.qbm import QBM
from skhsn.ising import TransverseIsing

__version__ = "0.1.0"

__all__ = [
    "DVAE",
    "HSN",
    "QBM",
    "QVAE",
    "VAE",
    "BMp",
    "ConditionalHSN",
    "MahalanobisKernelClassifier",
    "QBMh",
    "QBMp",
    "QVAEh",
    "TransverseIsing",
    "datasets",
    "inspection",
    "layers",
    "metrics",
    "samplers",
]
