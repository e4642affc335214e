"""Pictures of fitted models, in the style of scikit-learn's Display objects.

Make one with ``from_estimator``, which computes and draws. The object keeps what it computed, and
its ``plot`` draws that again on any axes. This module needs matplotlib, from the extra ``plot``.
"""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError('skhsn.plotting needs matplotlib: pip install "skhsn[plot]".')

from skhsn.plotting.columns import EdgeDisplay, LoadingsDisplay
from skhsn.plotting.fit import LatentSpaceDisplay, SampleStatisticsDisplay, TrainingCurveDisplay
from skhsn.plotting.hamiltonians import CouplingDisplay, HamiltonianDisplay, TransverseFieldDisplay

__all__ = [
    "CouplingDisplay",
    "EdgeDisplay",
    "HamiltonianDisplay",
    "LatentSpaceDisplay",
    "LoadingsDisplay",
    "SampleStatisticsDisplay",
    "TrainingCurveDisplay",
    "TransverseFieldDisplay",
]
