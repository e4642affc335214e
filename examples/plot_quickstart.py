"""
Quick start: a mixed table
==========================

One model of a clinic's table, as it comes: text, a scale, counts, measurements and holes. It scores
rows, fills in holes, draws synthetic patients, finds odd ones and embeds them all.

The first run also compiles the samplers, which later runs reuse.
"""

# %%
# The table
# ---------
# It is generated, so that we know the truth: age and frailty drive everything else.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skhsn import HSN, QBMp, QVAEh
from skhsn.layers import Mixed
from skhsn.plotting import LatentSpaceDisplay

rng = np.random.default_rng(0)
age = rng.integers(20, 90, 1500)
frailty = (age - 55) / 25 + rng.normal(0, 0.7, len(age))
noisy = frailty + rng.normal(0, 0.5, (4, len(age)))
health = ["good", "fair", "poor"]
clinic = pd.DataFrame(
    {
        "age": age,
        "work": np.where(age > 65, "retired", rng.choice(["office", "manual"], len(age))),
        "health": pd.Categorical.from_codes(np.digitize(noisy[0], [0, 1]), health, ordered=True),
        "visits": rng.poisson(np.exp(0.5 + 0.7 * frailty)),
        "pressure": 125 + 12 * noisy[1],
        "dose": 20 * np.maximum(noisy[2], 0) ** 1.5,
        "admitted": np.where(noisy[3] > 1, "yes", "no"),
    }
)
train, test = clinic[:1000].mask(rng.random((1000, 7)) < 0.05), clinic[1000:]
print(train.head(), end="\n\n")

# %%
# Score
# -----
# Every estimator gives the probability of the same thing, so their scores compare.

models = {"independent columns": HSN([Mixed()]), "QBMp": QBMp(), "QVAEh": QVAEh()}
for name, model in models.items():
    score = model.set_params(random_state=0).fit(train).score(test)
    print(f"{name:<22}{score:.2f} nats per held-out row")
print(model.column_types_, end="\n\n")

# %%
# Impute and sample
# -----------------
# A missing number gets its mean, and a missing label its mode. ``given`` fixes some columns.

filled = model.impute(test.assign(pressure=np.nan, work=None))
error = np.std(filled.pressure - test.pressure)
print(f"Pressure is imputed to within {error:.1f}, and varies by {test.pressure.std():.1f}")
print(model.sample(4, given={"age": 80}).round(1), end="\n\n")
synthetic = model.sample(len(test))

# %%
# Find outliers
# -------------
# No cell of the planted row is unusual by itself.

planted = test.copy()
planted.loc[1000, ["age", "work", "health", "dose"]] = [24, "retired", "good", 45.0]
scores = model.log_likelihood(planted)
print(planted.assign(score=scores).nsmallest(3, "score").round(1))

# %%
# Embed
# -----

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
LatentSpaceDisplay.from_estimator(model, test, test.health, ax=left)
left.set_title("Held-out patients in the latent space")
for name, rows in {"held out": test, "synthetic": synthetic}.items():
    right.scatter(rows.pressure, rows.dose, s=8, alpha=0.6, label=name)
right.set(xlabel="pressure", ylabel="dose", title="Samples keep the zeros and the skew")
right.legend(loc="upper left", bbox_to_anchor=(1, 1))
figure.savefig("quickstart.png", dpi=100)
plt.show()
