"""
A latent space of digits
========================

A quantum Boltzmann machine of 64 qubits models the pixels of handwritten digits, and two Gaussian
latents set its fields. It never sees the labels, which only colour the picture.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skhsn import QBMp
from skhsn.plotting import LatentSpaceDisplay

X, y = load_digits(n_class=5, return_X_y=True)
X_train, X_test, _, y_test = train_test_split(X, y, test_size=0.35, random_state=0)
model = QBMp(binarize=7, random_state=0).fit(X_train)
print(f"Log-likelihood per held-out digit: {model.log_likelihood(X_test).mean():.1f} nats")

# %%
# ``binarize=7`` cuts every pixel at the middle of its range, and samples come back in the pixels'
# own units. These are the first 32 drawn.

figure = plt.figure(figsize=(10, 4.2), layout="constrained")
left, right = figure.subfigures(1, 2)
display = LatentSpaceDisplay.from_estimator(model, X_test, y_test, ax=left.subplots())
left.suptitle("Held-out digits in the latent space")
right.suptitle("Samples from the model")
for ax, row in zip(right.subplots(4, 8).flat, model.sample(32) > 7, strict=True):
    ax.imshow(row.reshape(8, 8), cmap="gray_r")
    ax.axis("off")
figure.savefig("latent_space.png", dpi=100)
plt.show()
