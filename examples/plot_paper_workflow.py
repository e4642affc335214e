"""
The paper's workflow
====================

Model eight measurements of breast tumours, each cut at its median as the paper does with genes.
The models never see the diagnosis. We score them beside baselines, tune one, and then classify
from its two latent coordinates.
"""

# %%
# Score models beside baselines
# -----------------------------
# ``binarize="median"`` would cut the columns inside a model. Here we cut them first, so that the
# baselines get the same bits. Scores are log-likelihoods per held-out row, in nats: higher is
# better.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline

from skhsn import QBM, BMp, MahalanobisKernelClassifier, QBMh, QBMp
from skhsn.plotting import LatentSpaceDisplay, SampleStatisticsDisplay

cancer = load_breast_cancer()
measurements, diagnosis = cancer.data[:, 22:], cancer.target_names[cancer.target]
X = (measurements > np.median(measurements, axis=0)).astype(int)
folds = KFold(3, shuffle=True, random_state=0)


def report(name, scores):
    print(f"  {name:<38}{np.mean(scores):7.3f} +- {np.std(scores):.3f}", flush=True)


def independent_bits(train, test):
    ones = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    return np.log(np.where(test, ones, 1 - ones)).sum(axis=1).mean()


print(f"Log-likelihood per held-out row ({X.shape[0]} rows, {X.shape[1]} bits, 3 folds)")
report("independent bits", [independent_bits(X[train], X[test]) for train, test in folds.split(X)])
for name, model in {
    "classical Boltzmann machine": QBM(quantum=False, random_state=0),
    "BMp (classical)": BMp(random_state=0),
    "QBMp (quantum)": QBMp(random_state=0),
    "QBMh (quantum, hierarchical)": QBMh(random_state=0),
}.items():
    report(name, cross_val_score(model, X, cv=folds))

# %%
# Tune a model
# ------------
# ``score`` is the mean log-likelihood, and with ``abc_delta=2`` the paper's ABC likelihood. Each
# fit holds out a tenth of its rows to decide when to stop.

X_train, X_test, y_train, y_test = train_test_split(X, diagnosis, test_size=0.4, random_state=0)
grid = {"alpha": [0.3, 1.0, 3.0]}
search = GridSearchCV(QBMp(random_state=0), grid, cv=folds)
best = search.fit(X_train).best_estimator_
print(f"Grid search chose {search.best_params_}, which scores {search.score(X_test):.3f} on test")
print(f"Its ABC score is {best.set_params(abc_delta=2).score(X_test):.3f}")
print("Three rows drawn from it:", *best.sample(3, random_state=0))

# %%
# Transform, then classify
# ------------------------
# ``transform`` gives each row's latent coordinates, so a model can be a step in a pipeline.

print("Accuracy of the diagnosis")
for name, classifier in {
    "logistic regression on all 8 bits": LogisticRegression(),
    "PCA to 2 columns, then a kernel": make_pipeline(PCA(2), MahalanobisKernelClassifier()),
    "QBMp to 2 columns, then a kernel": make_pipeline(
        QBMp(random_state=0), MahalanobisKernelClassifier()
    ),
}.items():
    report(name, cross_val_score(classifier, X, diagnosis, cv=folds))

# %%
# Look at it
# ----------
# Rows with the same bits share a point, so a few points stand for many tumours.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
LatentSpaceDisplay.from_estimator(best, X_test, y_test, ax=left)
SampleStatisticsDisplay.from_estimator(best, X_test, random_state=0, ax=right)
left.set_title("Held-out tumours in the latent space")
right.set_title("Samples against held-out tumours")
figure.savefig("paper_workflow.png", dpi=120)
plt.show()
