"""
Missing values
==============

NaN is a missing cell. The models sum it out when they train and score, so nothing needs filling in
first. Here a model learns from handwritten digits that each lack a fifth of their pixels, and then
completes digits whose lower half is hidden.
"""

# %%
# Train on rows with holes
# ------------------------

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import train_test_split

from skhsn import QBMp

rng = np.random.default_rng(0)
train, test = train_test_split(
    (load_digits().data > 7).astype(float), test_size=100, random_state=0
)
train[rng.random(train.shape) < 0.2] = np.nan
model = QBMp(n_components=4, random_state=0).fit(train)

# %%
# Fill in hidden cells
# --------------------
# ``impute`` gives each missing bit's probability of being 1. The Brier score is its mean squared
# error, so lower is better.

hidden = test.copy()
hidden[:, 32:] = np.nan
filled = {
    "column means": SimpleImputer().fit(train).transform(hidden),
    "20 nearest neighbours": KNNImputer(n_neighbors=20).fit(train).transform(hidden),
    "QBMp": model.impute(hidden),
}
for name, guess in filled.items():
    print(f"{name:<24}Brier score {np.mean((guess - test)[:, 32:] ** 2):.3f}")

# %%
# ``sample(given=rows)`` draws whole completions instead, in which the pixels agree with each other.

pictures = {
    "truth": test[:10],
    "given": hidden[:10],
    "impute": filled["QBMp"][:10],
    "sample": model.sample(given=hidden[:10]),
}
colours = plt.get_cmap("gray_r").with_extremes(bad="lightsteelblue")
figure, axes = plt.subplots(4, 10, figsize=(9, 3.8), layout="constrained")
for line, (name, rows) in zip(axes, pictures.items(), strict=True):
    line[0].set_ylabel(name)
    for ax, row in zip(line, rows, strict=True):
        ax.imshow(row.reshape(8, 8), cmap=colours, vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])
figure.savefig("missing_values.png", dpi=120)
plt.show()
