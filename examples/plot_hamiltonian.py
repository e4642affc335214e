"""
Learn a Hamiltonian from measurements
=====================================

Given shots of a thermal state in the Z and in the X basis, :class:`~skhsn.QBM` finds b, W and
gamma with error bars. Classical methods, which see only the Z shots, get the couplings wrong.
"""

# %%
# Shots of a known state
# ----------------------
# Six qubits form a ring. The state comes from a dense matrix exponential, so it owes nothing to
# the samplers. A Hadamard gate on every qubit turns the X basis into the Z basis.

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import expm, hadamard

from skhsn import QBM
from skhsn.inspection import edges
from skhsn.plotting import HamiltonianDisplay

n, rng = 6, np.random.default_rng(0)
b, gamma = rng.normal(0, 0.3, n), rng.uniform(0.8, 1.6, n)
W = np.roll(np.diag([1.0, -0.8, 0.5, 0.9, -0.4, 0.7]), 1, axis=1)
W += W.T

spins = np.array(list(product((1, -1), repeat=n)))
minus_h = np.diag(spins @ b + (spins @ W * spins).sum(axis=1) / 2)
for qubit in range(n):
    minus_h[np.arange(2**n), np.arange(2**n) ^ 2 ** (n - 1 - qubit)] = gamma[qubit]
state = expm(minus_h)
X, X_transverse = (
    rng.choice(spins, 10_000, p=basis.diagonal() / basis.trace())
    for basis in (state, hadamard(2**n) @ state @ hadamard(2**n))
)

# %%
# The fit, with error bars
# ------------------------
# The model is not told of the ring. ``"ctqmc"`` works in continuous time, as the state does.

qbm = QBM(sampler="ctqmc", random_state=0).fit(X, X_transverse=X_transverse)
pairs = np.triu_indices(n, 1)

display = HamiltonianDisplay.from_estimator(qbm, X, X_transverse)
display.ax_.plot(np.concatenate([b, gamma, W[pairs]]), "k_")
display.ax_.set_xlabel("qubit or pair (black dashes are the truth)")
display.figure_.savefig("hamiltonian.png", dpi=120)

# %%
# What classical methods get wrong
# --------------------------------
# A transverse field blurs the Z shots. The classical twin and pseudolikelihood, which is what
# :func:`~skhsn.inspection.edges` computes from Z shots alone, both read that as weaker couplings.
# More shots would not help them.

twin = QBM(quantum=False, random_state=0).fit(X)
found = edges(twin, X)
in_order = np.lexsort([found.second, found.first])
estimates = {
    "QBM, both bases": qbm.couplings_[pairs],
    "classical twin": twin.couplings_[pairs],
    "pseudolikelihood": found.weight[in_order],
}

figure, ax = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
for (name, estimate), marker in zip(estimates.items(), "os+", strict=True):
    error = np.sqrt(np.mean((estimate - W[pairs]) ** 2))
    ax.plot(W[pairs], estimate, marker, alpha=0.8, label=f"{name}\nRMS error {error:.2f}")
ax.axline((0, 0), slope=1, color="grey", linewidth=0.8, zorder=0)
ax.set(xlabel="true coupling", ylabel="estimated coupling")
figure.legend(loc="outside right upper", frameon=False, labelspacing=1)
figure.savefig("hamiltonian_couplings.png", dpi=120)
plt.show()
