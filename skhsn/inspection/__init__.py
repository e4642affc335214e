"""Read a fitted model: its Hamiltonians, and how far to trust them and its scores.

Every function also takes a fitted pipeline or search that ends in a model, and looks at that model.
"""

from skhsn.inspection.bootstrap import bootstrap_transverse_fields
from skhsn.inspection.checks import likelihood_bounds, sample_statistics
from skhsn.inspection.circuits import to_qasm
from skhsn.inspection.columns import edges, loadings
from skhsn.inspection.errors import standard_errors
from skhsn.inspection.hamiltonians import couplings, transverse_fields, trotter_distance

__all__ = [
    "bootstrap_transverse_fields",
    "couplings",
    "edges",
    "likelihood_bounds",
    "loadings",
    "sample_statistics",
    "standard_errors",
    "to_qasm",
    "transverse_fields",
    "trotter_distance",
]
