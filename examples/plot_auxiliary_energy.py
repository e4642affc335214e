"""
How accurate is the auxiliary energy?
=====================================

Training a quantum Boltzmann machine needs its moments with slice 0 clamped to the data. The paper
estimates them by importance sampling from a compact binary energy, and tests that in its Figs. 3B
and 3C. This example repeats both tests against exact answers, with the paper's break-point energy
and with the anchors that :class:`~skhsn.samplers.AuxSampler` uses by default.
"""

# %%
# Two spins (Fig. 3B)
# -------------------
# The machine has ``b = (1, -0.5)``, ``W = 0.5``, ``gamma = 4`` and four slices. A world-line is
# flat, or flipped between two break-points, which leaves 49 paths. The energy has only 14 bits,
# so we can list its configurations, and read it exactly.

import itertools

import dimod
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import softmax

from skhsn import TransverseIsing
from skhsn.samplers import AuxSampler, CTQMCSampler, ExactSampler, breakpoint_energy

rng = np.random.default_rng(0)
pair = TransverseIsing([1, -0.5], [[0, 0.5], [0.5, 0]], gamma=4, n_slices=4)
clamps = np.array(list(itertools.product((1, -1), repeat=2)))
read_counts, n_trials = [16, 64, 256, 1024], 500

lines = [(0, 0), *itertools.combinations(range(4), 2)]
u, v = np.array(list(itertools.product(lines, repeat=2))).T  # each (qubit, path)
valid = {("a", i, 0): v[i] > u[i] for i in (0, 1)}
for name, points in (("u", u), ("v", v)):
    valid |= {(name, i, 0, p): points[i] >> p & 1 for i in (0, 1) for p in (0, 1)}
conditions = (u[0] > u[1], v[0] > v[1], u[0] > v[1], u[1] > v[0])
valid |= {(f"a{k}", 0, 1, 0): condition for k, condition in enumerate(conditions, 1)}


def path_energies(model):
    labels = list(model.variables)
    return model.energies((np.array([valid[label] for label in labels]).T, labels))


def breakpoint_proposal(clamp, offset):
    """The chance that a read is each of the paths. Other reads are rejected."""
    model = breakpoint_energy(pair, clamp, offset=offset)
    # The paper drops the two comparison bits that the coupling's sign would drive to be invalid.
    dropped = ("a1", "a2") if clamp[0] == clamp[1] else ("a3", "a4")
    model.fix_variables({(name, 0, 1, 0): 0 for name in dropped})
    energies = dimod.ExactSolver().sample(model).record.energy
    return np.exp(-path_energies(model)) / np.exp(-energies).sum()


def importance_estimates(proposal, target, values, n_reads):
    """Eq. 20 for each trial. A trial with no valid read gives 0."""
    counts = rng.multinomial(n_reads, [*proposal, 0], size=n_trials)[:, :-1]
    weights = counts * target / proposal
    return weights @ values / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


pair_errors = {}
for clamp in clamps:
    target = softmax(-path_energies(breakpoint_energy(pair, clamp)))  # E3 equals E2 at c = 0
    z = clamp * (1 - (v - u).T / 2)
    proposals = {
        "uniform over 12 bits": np.full(49, 2.0**-12),
        "break-points, c = 0": breakpoint_proposal(clamp, 0),
        "break-points, c = 1": breakpoint_proposal(clamp, 1),
        "uniform over 49 paths": np.full(49, 1 / 49),
    }
    for column, n_reads in enumerate(read_counts):
        found = {name: importance_estimates(q, target, z, n_reads) for name, q in proposals.items()}
        anchors = AuxSampler(n_reads, n_groups=1, n_sweeps=8)
        found["anchors"] = anchors.moments(pair, np.tile(clamp, (n_trials, 1)), rng).z
        for name, estimates in found.items():
            errors = pair_errors.setdefault(name, np.zeros(len(read_counts)))
            errors[column] += np.mean((estimates - target @ z) ** 2) / len(clamps)


def show(title, columns, rows):
    print(f"{title:<34}" + "".join(f"{column:>9}" for column in columns))
    for name, values in rows.items():
        print(f"{name:<34}" + "".join(f"{value:9.1e}" for value in values))


show("Mean squared error, by reads", read_counts, pair_errors)

# %%
# As in the paper, the break-point energy beats uniform bits, and the offset c helps. It does not
# beat a uniform choice among the valid paths, since most of its reads are rejected. On four slices
# the three anchors cover every free slice, so their reads are exact draws.
#
# Five qubits (Fig. 3C)
# ---------------------
# Fields are uniform on (-0.5, 0.5) and couplings on (0, 5). Errors are in the moments of b and W,
# against the exact quantum machine in continuous time. The auxiliary energies use 64 slices.

b, W = rng.uniform(-0.5, 0.5, 5), np.triu(rng.uniform(0, 5, (5, 5)), 1)
gammas, rows, n_reads = [0.5, 1, 2, 4], rng.choice([-1, 1], (6, 5)), 8000
methods = {
    "continuous time, free": (CTQMCSampler(n_reads), None, None),
    "continuous time, clamped": (CTQMCSampler(n_reads), None, rows),
    "anchors, clamped": (AuxSampler(n_reads, n_anchors=7), 64, rows),
    "anchors, clamped, n_groups=1": (AuxSampler(n_reads, n_groups=1, n_anchors=7), 64, rows),
}


def squared_error(gamma, sampler, n_slices, clamp):
    exact = ExactSampler().moments(TransverseIsing(b, W + W.T, gamma), clamp)
    found = sampler.moments(TransverseIsing(b, W + W.T, gamma, n_slices), clamp, rng)
    z, zz, _ = found.minus(exact)
    return np.mean(np.concatenate([z, zz[..., *np.triu_indices(5, 1)]], axis=-1) ** 2)


five_errors = {
    name: [squared_error(gamma, *method) for gamma in gammas] for name, method in methods.items()
}
show("Mean squared error, by gamma", gammas, five_errors)

# %%
# The break-point energy itself has no place in that table. Even on four slices, hardly any of its
# reads are valid.

ising = TransverseIsing(b, W + W.T, gamma=1, n_slices=4)
figures = AuxSampler(1000, "breakpoints", offset=1).diagnose(ising, rows, rng)
print(f"Share of break-point reads that are valid: {figures['acceptance_rate']:.4f}")

# %%
# Anchors stay below the paper's error of 3e-4 at every gamma. Its limit of two break-points a line
# holds up only while gamma is small. The paper runs continuous time on the free machine alone.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.6), layout="constrained")
for axes, ticks, curves in ((left, read_counts, pair_errors), (right, gammas, five_errors)):
    for (name, errors), marker in zip(curves.items(), "osD^v", strict=False):
        axes.loglog(ticks, errors, marker=marker, label=name)
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xticks([], minor=True)
right.axhline(3e-4, color="grey", linestyle=":", label="the paper's 3e-4")
left.set(title="Two spins (Fig. 3B)", xlabel="reads", ylabel="mean squared error, moments of b")
right.set(title="Five qubits (Fig. 3C)", xlabel="gamma", ylabel="mean squared error, b and W")
for axes in (left, right):
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)
figure.savefig("auxiliary_energy.png", dpi=120)
plt.show()
