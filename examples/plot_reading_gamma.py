"""
Can gamma be read?
==================

The paper reads each gene's transverse field, gamma, as biology. Before doing the same, see what it
takes to recover fields that are known. We draw rows from a quantum Boltzmann machine, fit another
to them, and compare. Rows are measurements in one basis; with a second, gamma is easy to read: see
:ref:`quantum_data`.
"""

# %%
# A teacher with known fields
# ---------------------------
# Six qubits form a ring, and weak and strong fields alternate around it.

import matplotlib.pyplot as plt
import numpy as np

from skhsn import QBM, TransverseIsing
from skhsn.inspection import trotter_distance
from skhsn.plotting import CouplingDisplay, TrainingCurveDisplay, TransverseFieldDisplay
from skhsn.samplers import ExactSampler

true_gamma, neighbours = [1, 3, 1, 3, 1, 3], np.roll(np.eye(6), 1, axis=0)
teacher = TransverseIsing(np.zeros(6), 2 * (neighbours + neighbours.T), true_gamma, n_slices=5)
rows = ExactSampler().sample(teacher, 200_000, random_state=0)

# %%
# Fields, with their spread
# -------------------------
# :class:`~skhsn.plotting.TransverseFieldDisplay` refits the model on bootstrap samples. On 200 rows
# the initial value and the priors decide the fields, and bars can miss the truth: they show how
# refits vary, not how wrong they all are. Even 200,000 rows give only rough values. The exact
# sampler keeps Monte Carlo noise out of this picture.

figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), sharex=True, layout="constrained")
for ax, X in zip(axes, (rows[:200], rows), strict=True):
    model = QBM(gamma=2, sampler="exact", random_state=0).fit(X)
    TransverseFieldDisplay.from_estimator(model, X, n_refits=5, random_state=0, ax=ax)
    ax.plot(true_gamma, range(6), "x", color="C3")
    ax.set(xlim=(0, 5), xlabel=f"gamma from {len(X):,} rows (crosses are the truth)")
figure.savefig("reading_gamma.png", dpi=120)

# %%
# The rest of the machine
# -----------------------
# The parameters describe a true quantum machine only as far as five slices approximate one.

print(f"Total variation from continuous time: {trotter_distance(model, rows):.3f}")
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
CouplingDisplay.from_estimator(model, rows, ax=left)
TrainingCurveDisplay.from_estimator(model, ax=right)
figure.savefig("reading_couplings.png", dpi=120)
plt.show()
