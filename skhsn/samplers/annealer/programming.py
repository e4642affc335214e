"""One job: from spin models to an annealer's problem, and from its answer back to spins."""

from typing import NamedTuple

import dimod
import numpy as np

from skhsn.samplers.annealer.calibration import Calibration, classify
from skhsn.samplers.annealer.embedding import Chip, Layout, Unwired
from skhsn.samplers.annealer.lattice import SpinModels


class Ranges(NamedTuple):
    """The largest magnitudes that a solver takes with either sign, in its own units."""

    field: float
    coupling: float
    total_coupling: float  # summed over the couplers of a qubit

    @staticmethod
    def of(properties: dict[str, list[float]]) -> "Ranges":
        def limit(*names: str) -> float:
            return min(abs(end) for name in names for end in properties.get(name) or [np.inf])

        # Not extended_j_range: a spin reversal would take its couplings out of range.
        total = limit("per_qubit_coupling_range", "per_group_coupling_range")
        return Ranges(limit("h_range"), limit("j_range"), total)


class Program:
    """Models placed in the first slots of a layout, each term divided by the beta that it feels.

    Terms beyond the solver's range are cut back to it, and `accept` undoes the difference.
    """

    def __init__(
        self,
        models: SpinModels,
        wiring: Chip | Unwired,
        layout: Layout,
        ranges: Ranges,
        calibration: Calibration,
        rng: np.random.Generator,
    ) -> None:
        self.wanted, self.first_spin, self.rng = models, layout.first_spin, rng
        slots = layout.slots[: len(models.fields)]
        lengths = np.ones(models.fields.shape, int)
        lengths[:, self.first_spin :] = [slot.chain_lengths for slot in slots]
        self.classes = classify(models, lengths)
        beta = calibration.beta(self.classes)
        inside = 1 - 1e-9  # so that rounding cannot cross a limit
        max_field = inside * ranges.field
        max_total = ranges.total_coupling / max(1, layout.max_degree)
        max_coupling = inside * min(ranges.coupling, max_total)
        self.models = models._replace(
            fields=_within(models.fields, beta.fields * max_field),
            couplings=_within(models.couplings, beta.couplings * max_coupling),
        )

        self.chain_lengths = lengths[:, self.first_spin :].ravel()
        self.labels = wiring.labels(np.concatenate([slot.qubits for slot in slots]))
        offsets = np.cumsum([0] + [len(slot.qubits) for slot in slots[:-1]])
        placed = list(zip(slots, offsets, strict=True))
        bonds = np.concatenate([slot.bond_couplers + offset for slot, offset in placed])
        chains = np.concatenate([slot.chain_couplers + offset for slot, offset in placed])
        first, second = np.concatenate([bonds, chains]).T

        shares = (self.models.fields / beta.fields / lengths)[:, self.first_spin :].ravel()
        fields = np.repeat(shares, self.chain_lengths)
        binding = np.full(len(chains), min(calibration.chain_coupling, max_coupling))
        scaled = self.models.couplings / beta.couplings
        couplings = np.concatenate([scaled[:, layout.bonds].ravel(), binding])
        # A fresh spin reversal per job turns the qubits' own biases into noise that averages out.
        self.reversal = rng.choice(np.array([-1, 1], np.int8), len(fields))
        fields *= -self.reversal
        couplings *= -self.reversal[first] * self.reversal[second]
        used = couplings != 0
        quadratic = (first[used], second[used], couplings[used])
        self.problem = dimod.BQM.from_numpy_vectors(
            fields, quadratic, 0.0, dimod.SPIN, variable_order=self.labels
        )

    def decode(self, answer: dimod.SampleSet) -> tuple[np.ndarray, np.ndarray]:
        """Spins (n_models, n_reads, n_spins), and for each model's reads whether its chains held.

        Dropping broken reads leaves the distribution intact, where a majority vote adds kinks.
        """
        record = answer.record
        # A histogram comes sorted by energy, and callers may use only the first few reads.
        rows = self.rng.permutation(np.repeat(np.arange(len(record)), record.num_occurrences))
        column = {label: index for index, label in enumerate(answer.variables)}
        qubits = record.sample[:, [column[label] for label in self.labels]][rows] * self.reversal
        starts = np.cumsum(self.chain_lengths) - self.chain_lengths
        totals = np.add.reduceat(qubits, starts, axis=1, dtype=np.int32)
        shape = (len(rows), len(self.models.fields), -1)
        intact = (np.abs(totals) == self.chain_lengths).reshape(shape).all(axis=2).T
        clamp = self.models.clamp[:, None]
        spins = np.repeat(clamp, len(rows), axis=1)
        spins[..., self.first_spin :] = qubits[:, starts].reshape(shape).swapaxes(0, 1)
        return np.where(clamp == 0, spins, clamp), intact

    def accept(self, spins: np.ndarray) -> np.ndarray:
        """Rejection sampling from the models that were programmed to those that were wanted.

        A read that satisfies every shortened term always passes, as nearly all reads do.
        """
        lattice = self.models.lattice
        cut_fields = self.wanted.fields - self.models.fields
        cut_couplings = self.wanted.couplings - self.models.couplings
        at, on = np.flatnonzero(cut_fields.any(axis=0)), np.flatnonzero(cut_couplings.any(axis=0))
        products = spins[..., lattice.first[on]] * spins[..., lattice.second[on]]
        violation = np.minimum(0, cut_fields[:, None, at] * spins[..., at]).sum(axis=2)
        violation += np.minimum(0, cut_couplings[:, None, on] * products).sum(axis=2)
        return self.rng.random(violation.shape) < np.exp(2 * violation)


def _within(terms: np.ndarray, limit: np.ndarray) -> np.ndarray:
    return terms.clip(-limit, limit)
