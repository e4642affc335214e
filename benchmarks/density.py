"""Density estimation on public tables: ``python -m benchmarks.density --data DIR [NAME ...]``.

For each table: the default settings, the quantum candidate with the best validation score, and its
classical twin. Figures are mean log-likelihoods of the whole test set, exact or conservative.
"""

import argparse
import time

import numpy as np
from sklearn.base import clone

from benchmarks import data
from benchmarks.data import Split
from skhsn import HSN, BMp, QBMh, QBMp, QVAEh
from skhsn.inspection import likelihood_bounds
from skhsn.layers import Boltzmann, Gaussian, QuantumBoltzmann
from skhsn.samplers import TrotterSampler

PATIENT = {"n_iter_no_change": 1000, "score_effort": 4}
WIDE = {"hidden_layer_sizes": (128, 128), "learning_rate": 0.005, **PATIENT}
MEDIUM = WIDE | {"hidden_layer_sizes": (64, 64)}
SMOOTH = {"hidden_layer_sizes": (64, 64), "max_iter": 600, "objective": "iwae", "n_particles": 4}
CANDIDATES = {
    "nltcs": [
        QBMp(2, max_iter=300, learning_rate=0.005, alpha=300, **PATIENT),
        QBMp(
            4, hidden_layer_sizes=(64, 64), max_iter=300, learning_rate=0.003, alpha=300, **PATIENT
        ),
    ],
    "msnbc_reduced": [
        QBMp(4, sampler=TrotterSampler(n_sweeps=16), max_iter=150, activation=name, **MEDIUM)
        for name in ("tanh", "relu")
    ],
    "plants": [QBMp(4, max_iter=50, n_iter_no_change=1000, score_effort=2)],
    "jester": [QBMp(8, max_iter=n, activation=a, **WIDE) for n, a in ((150, "tanh"), (60, "relu"))],
    "dna": [
        QBMp(6, max_iter=500, **PATIENT),
        QBMp(4, hidden_layer_sizes=(), max_iter=500, **PATIENT),
    ],
    "accidents": [QBMp(max_iter=400, n_iter_no_change=1000, score_effort=16)],
    "nips": [QBMp(4, max_iter=500, n_iter_no_change=1000)],
    "cortex64_bin_n100": [
        QBMp(n, max_iter=500, coupling_penalty=c, **PATIENT) for n in (2, 4) for c in (0.02, 0.04)
    ],
    "wine_red": [
        HSN([QuantumBoltzmann(4), Gaussian(n), Gaussian(covariance_type="full")], **SMOOTH)
        for n in (4, 8)
    ],
}


def classical_twin(model):
    """Of a fitted model: the same layers and settings, with no transverse field."""
    params = model.get_params(deep=False)
    if isinstance(model, QBMp):
        return BMp(**{name: params[name] for name in BMp().get_params()})
    layers = [
        Boltzmann(layer.size, layer.couplings) if isinstance(layer, Boltzmann) else layer
        for layer in model.architecture_["layers"]
    ]
    return HSN(layers, **{name: params[name] for name in HSN().get_params() if name in params})


def fit(model, split: Split):
    start = time.process_time()
    model = clone(model).set_params(random_state=0).fit(split.train, X_val=split.valid)
    return model, time.process_time() - start


def report(name: str, role: str, fits: list, splits: list[Split]) -> None:
    pairs = zip(fits, splits, strict=True)
    scores = [model.log_likelihood(split.test) for (model, _), split in pairs]
    line = f"{name:18}{role:8}{np.mean([rows.mean() for rows in scores]):9.3f}"
    if name == "wine_red":
        new = [~(s.test[:, None] == s.train).all(axis=2).any(axis=1) for s in splits]
        unseen = np.mean([rows[is_new].mean() for rows, is_new in zip(scores, new, strict=True)])
        line += f"  ({unseen:.3f} on the {np.mean(new):.0%} of rows not in the training set)"
    line += f"  fit {max(elapsed for _, elapsed in fits):.1f} s"
    if role == "default":
        model, split = fits[0][0], splits[0]
        error = np.abs(model.sample(20_000).mean(axis=0) - split.train.mean(axis=0)).max()
        low, high = (rows.mean() for rows in likelihood_bounds(model, split.test[:1000]))
        line += f"  worst sampled mean {error:.3f}  bounds {high - low:.2f} apart"
    print(line, *str(fits[0][0]).split(), flush=True)


def defaults(name: str, splits: list[Split]) -> None:
    for model in (QBMp(), BMp(), QBMh()) if data.is_binary(splits[0].train) else (QVAEh(),):
        report(name, "default", [fit(model, split) for split in splits], splits)


def tuned(name: str, splits: list[Split]) -> None:
    best = []
    for split in splits:
        fits = [fit(candidate, split) for candidate in CANDIDATES[name]]
        best.append(max(fits, key=lambda pair: pair[0].history_.validation.max()))
    report(name, "tuned", best, splits)
    pairs = zip(best, splits, strict=True)
    report(name, "twin", [fit(classical_twin(model), split) for (model, _), split in pairs], splits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    data.add_data_option(parser)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CANDIDATES))
    parser.add_argument("--only", choices=("defaults", "tuned"))
    options = parser.parse_args()
    for name in options.names or CANDIDATES:
        for part in (defaults, tuned):
            if options.only in (None, part.__name__):
                part(name, data.load(options.data, name))
