"""The inverse temperature that each kind of term feels on an annealer, tracked from its reads.

One temperature does not describe a real chip. Long chains stop moving early in the anneal, so their
terms feel a hotter bath than those of lone qubits, and fields and couplers have errors of their
own. Terms are therefore sorted into classes, by kind and by the lengths of the chains they act on.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skhsn.samplers.annealer.lattice import SpinModels
from skhsn.samplers.annealer.redraws import redraw_lines

# The gradient in gamma is a small difference between the kinks of clamped and of free lines, so
# the terms that hold a clamped line together have kinds of their own.
FIELD, FIELD_OF_CLAMP, WITHIN_SLICE, BETWEEN_SLICES, BETWEEN_CLAMPED_SLICES = range(5)
_LONG_CHAIN = 3  # longer chains share its class: more classes would each have fewer reads
_PAIR_OF_LENGTHS = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
_KINDS = np.repeat(np.arange(5), 6)

# Covariance of log beta before any read: shared by all classes, by a kind, and a class's own.
_PRIOR = 0.1 + 0.03 * np.equal.outer(_KINDS, _KINDS) + 0.02 * np.eye(len(_KINDS))
_DRIFT = 0.002  # the share of that added per job: more follows a change sooner, and is noisier
_MAX_LOG_STEP = 1.5
# A spin that opposes a stronger term is more likely a readout error than a thermal excitation.
_MAX_TERM = 3.0
_NEWTON_STEPS = 8


class Terms(NamedTuple):
    """A value for each field and each coupling of some `SpinModels`."""

    fields: np.ndarray
    couplings: np.ndarray


def classify(models: SpinModels, chain_lengths: np.ndarray) -> Terms:
    """The class of every term, given the length of each spin's chain, (n_models, n_spins)."""
    lattice = models.lattice
    n, first, second = lattice.n_qubits, lattice.first, lattice.second
    length = np.minimum(chain_lengths, _LONG_CHAIN) - 1
    in_clamped_line = np.tile(models.clamp[:, :n] != 0, lattice.n_slices)
    beside_clamp = np.isin(np.arange(lattice.n_spins) // n, (1, lattice.n_slices - 1))
    field_kind = np.where(in_clamped_line & beside_clamp, FIELD_OF_CLAMP, FIELD)
    between = np.where(in_clamped_line[:, first], BETWEEN_CLAMPED_SLICES, BETWEEN_SLICES)
    bond_kind = np.where(np.arange(len(first)) < lattice.n_slice_bonds, WITHIN_SLICE, between)
    return Terms(
        _KINDS.searchsorted(field_kind) + length,
        _KINDS.searchsorted(bond_kind) + _PAIR_OF_LENGTHS[length[:, first], length[:, second]],
    )


def contrasts(
    models: SpinModels,
    classes: Terms,
    model: np.ndarray,
    states: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each world-line that was read, its log-weight less that of a local redraw, by class.

    `model` has an entry per row of `states`. The result is (n_lines, n_classes), without the lines
    that their redraw equals.
    """
    lattice, models = models.lattice, models.take(model)
    other = redraw_lines(models, states, rng)
    line = np.arange(len(model))[:, None] * lattice.n_qubits
    line = line + np.arange(lattice.n_spins) % lattice.n_qubits
    total = np.zeros(len(model) * lattice.n_qubits * len(_KINDS))

    def add(lines: np.ndarray, kind: np.ndarray, terms: np.ndarray, change: np.ndarray) -> None:
        at = (change != 0) & (np.abs(terms) < _MAX_TERM)
        np.add.at(total, lines[at] * len(_KINDS) + kind[at], terms[at] * change[at])

    add(line, classes.fields[model], models.fields, states - other)
    first, second = lattice.first, lattice.second
    within = np.arange(len(first)) < lattice.n_slice_bonds
    bonds, products = (
        (classes.couplings[model], models.couplings),
        states[:, first] * states[:, second],
    )
    partner = np.where(within, states[:, second], other[:, second])
    add(line[:, first], *bonds, products - other[:, first] * partner)
    add(line[:, second], *bonds, within * (products - states[:, first] * other[:, second]))
    by_line = total.reshape(-1, len(_KINDS))
    return by_line[by_line.any(axis=1)]


class Calibration(NamedTuple):
    """How to program one lattice: a normal belief about each class's log beta, in solver units."""

    log_beta: np.ndarray
    covariance: np.ndarray
    bounds: tuple[float, float]  # on beta: that of an optimiser, or of noise, would run away
    chain_coupling: float  # in solver units, so that a hotter class never stiffens the chains

    @staticmethod
    def guess(beta: float, bounds: tuple[float, float], chain_coupling: float) -> "Calibration":
        return Calibration(np.full(len(_KINDS), np.log(beta)), _PRIOR, bounds, chain_coupling)

    def beta(self, classes: Terms) -> Terms:
        return Terms(*(np.exp(self.log_beta)[part] for part in classes))

    @property
    def mean_beta(self) -> float:
        """The mean over the classes, weighted by how well the reads have fixed each."""
        precision = 1 / np.diag(self.covariance) ** 2
        return float(np.exp(np.average(self.log_beta, weights=precision)))

    def loosened(self, share: float) -> "Calibration":
        """The same values, with this share of a first guess's doubt added."""
        return self._replace(covariance=self.covariance + share * _PRIOR)

    def updated(self, contrast: np.ndarray) -> "Calibration":
        """The belief after reads of models that were scaled by this one.

        If the annealer feels each class more strongly than intended, by factors 1 + e, the odds
        that a line with contrast d is the annealer's, and not the redraw, are exp(e . d). So e is
        the coefficient of a logistic regression. It vanishes when the lines that are read have, on
        average, the kinks and alignments that the model gives them amid their neighbours.
        """
        prior = np.linalg.inv(self.loosened(_DRIFT).covariance)
        excess = np.zeros(len(prior))
        for _ in range(_NEWTON_STEPS):
            doubt = expit(-contrast @ excess)
            precision = prior + (contrast.T * doubt * (1 - doubt)) @ contrast
            step = np.linalg.solve(precision, doubt @ contrast - prior @ excess)
            excess += step
            if np.abs(step).max() < 1e-3:
                break
        ratio = np.clip(1 + excess, *np.exp([-_MAX_LOG_STEP, _MAX_LOG_STEP]))
        log_beta = np.clip(self.log_beta + np.log(ratio), *np.log(self.bounds))
        return self._replace(log_beta=log_beta, covariance=np.linalg.inv(precision))

    def confirms(self, earlier: "Calibration", tolerance: float) -> bool:
        """Whether no log beta has moved by more than `tolerance` and its own noise."""
        noise = 3 * np.sqrt(np.diag(self.covariance))
        return bool((np.abs(self.log_beta - earlier.log_beta) < tolerance + noise).all())
