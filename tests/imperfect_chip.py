"""An in-process chip with the faults that D-Wave documents.

The sizes of the control errors are those that D-Wave gives for the 2X. Freezing is imitated by a
finite anneal of single-spin flips, in which long chains stop moving first.
"""

import dimod
import numpy as np
from scipy import sparse

from skhsn._numerics.compile import kernel
from tests.mock_sapi import chip_properties, thermal_reads

CHIPS = {
    "ideal": {},
    "control errors": {"field_noise": 0.015, "coupling_noise": 0.012, "susceptibility": -0.03},
    "weak fields": {"field_scale": 0.95},
    "freezing": {"n_sweeps": 200},
    "freezing, cold": {"n_sweeps": 200, "beta": 8.9},
}


@kernel
def anneal(h, start, neighbour, coupling, betas, n_reads, rng):
    reads = np.empty((n_reads, len(h)), np.int8)
    for read in range(n_reads):
        spins, field = np.where(rng.random(len(h)) < 0.5, -1.0, 1.0), h.copy()
        for i in range(len(h)):
            for k in range(start[i], start[i + 1]):
                field[i] += coupling[k] * spins[neighbour[k]]
        for beta in betas:
            for i in range(len(h)):
                cost = -2 * beta * field[i] * spins[i]
                if cost >= 12:
                    continue
                draw = rng.random()
                # exp(cost) >= cost**3 / 6, which spares most of the exponentials.
                if draw * cost**3 < 6 and draw * (1 + np.exp(cost)) < 1:
                    spins[i] = -spins[i]
                    for k in range(start[i], start[i + 1]):
                        field[neighbour[k]] += 2 * coupling[k] * spins[i]
        reads[read] = spins
    return reads


class ImperfectChip(dimod.Sampler, dimod.Structured):
    """A Pegasus chip of `size`. With no fault given it is an ideal thermal sampler.

    field_noise, coupling_noise : standard deviations of the errors of each programming.
    susceptibility : how much of each term leaks to the next qubit.
    field_scale : the strength of h, relative to J.
    n_sweeps : if not 0, the length of the anneal that gives each read.
    coupled_beta : the inverse temperature of problems with couplers, if different.
    """

    parameters = {name: [] for name in ("num_reads", "auto_scale", "answer_mode", "label")}
    properties = nodelist = edgelist = None

    def __init__(
        self,
        size=8,
        beta=4.5,
        field_noise=0,
        coupling_noise=0,
        susceptibility=0,
        field_scale=1,
        n_sweeps=0,
        coupled_beta=None,
    ):
        self.properties = chip_properties("pegasus", size, 0.01)
        self.nodelist = sorted(self.properties["qubits"])
        self.edgelist = sorted(tuple(sorted(pair)) for pair in self.properties["couplers"])
        self.field_noise, self.coupling_noise = field_noise, coupling_noise
        self.susceptibility, self.field_scale = susceptibility, field_scale
        self.beta, self.coupled_beta, self.n_sweeps = beta, coupled_beta, n_sweeps
        self.rng, self.n_jobs = np.random.default_rng(0), 0

    def sample(self, bqm, num_reads=1, **_):
        self.n_jobs += 1
        labels, rng, leak = list(bqm.variables), self.rng, self.susceptibility
        h, (first, second, values), _ = bqm.to_numpy_vectors(labels)
        beta = self.coupled_beta if self.coupled_beta is not None and len(values) else self.beta
        values = rng.normal(values, self.coupling_noise)
        J = sparse.csr_array((values, (first, second)), (len(h),) * 2)
        h, J = self.field_scale * h, J + J.T
        h, J = rng.normal(h + leak * (J @ h), self.field_noise), J + leak * (J @ J)
        upper = sparse.triu(J, 1).tocoo()
        if self.n_sweeps:
            J, betas = (upper + upper.T).tocsr(), np.linspace(0.1, beta, self.n_sweeps)
            reads = anneal(h, J.indptr, J.indices, J.data, betas, num_reads, rng)
        else:
            ends = upper.row.astype(np.int64), upper.col.astype(np.int64)
            reads = thermal_reads(-beta * h, *ends, -beta * upper.data, num_reads, rng)
        energies = np.zeros(num_reads)
        return dimod.SampleSet.from_samples((reads, labels), "SPIN", energies, sort_labels=False)


def slopes(found, exact):
    """Each of z, zz and x as a multiple of the exact ones, by least squares."""
    return [np.vdot(a, b) / np.vdot(b, b) for a, b in zip(found, exact, strict=True)]


def mean_gamma(model, X):
    """Over rows and qubits, for each quantum layer."""
    return np.array([part.gamma.mean() for part in model.layer_parameters(X) if "gamma" in part])
