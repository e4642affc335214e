"""
Labels and covariates
=====================

Simulated counts of 60 genes in three cell types, measured in two batches. The batches differ more
than the types do, so a plain embedding shows the batches. Naming the batch as a covariate removes
it, and a few labels then pull the types apart.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skhsn import MahalanobisKernelClassifier, QVAEh
from skhsn.plotting import LatentSpaceDisplay

rng = np.random.default_rng(0)
cell_type, batch = rng.integers(3, size=900), rng.integers(2, size=900)
log_rate = rng.normal(0, 0.3, (3, 60))[cell_type] + rng.normal(0, 0.5, (2, 60))[batch]
log_rate += rng.normal(size=(900, 2)) @ rng.normal(0, 0.2, (2, 60))  # such as the cell cycle
cells = pd.DataFrame(rng.poisson(np.exp(1 + log_rate))).add_prefix("gene")
cells["batch"] = np.array(["first", "second"])[batch]
train, test = slice(600), slice(600, None)
labels = np.where(np.arange(600) < 200, cell_type[train], -1)  # -1 marks an unlabelled row

models = {
    "plain": QVAEh(random_state=0),
    "batch as a covariate": QVAEh(covariates=["batch"], random_state=0),
    "and a third labelled": QVAEh(covariates=["batch"], label_weight=1, random_state=0),
}
figure, axes = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
for column, (name, model) in zip(axes.T, models.items(), strict=True):
    Z = model.fit(cells[train], labels).transform(cells)
    for ax, (target, y) in zip(column, {"type": cell_type, "batch": batch}.items(), strict=True):
        accuracy = MahalanobisKernelClassifier().fit(Z[train], y[train]).score(Z[test], y[test])
        LatentSpaceDisplay.from_estimator(model, cells[test], y[test], ax=ax)
        ax.set_title(f"{name}: {target} accuracy {accuracy:.2f}")
        print(ax.get_title())
figure.savefig("labels_and_covariates.png", dpi=100)
plt.show()
