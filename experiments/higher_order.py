"""Fig. 4: does a transverse field act like a four-way interaction? All probabilities are exact.

Four spins are coupled equally. Class 1 is all spins alike, class 2 is one spin apart, and class 3
is two against two. As in the paper, models are compared at the same probability of class 1, which
the coupling is tuned to give.
"""

from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import brentq

from experiments import report
from experiments.teachers import probabilities, spin_states
from skhsn import TransverseIsing

PAIRS = 1 - np.eye(4)
CLASS_OF_STATE = (4 - np.abs(spin_states(4).sum(axis=1))) // 2
CLASS_ONE_SHARES = (0.3, 0.5, 0.7)


def class_shares(w: float, gamma: float = 0, V: float = 0) -> np.ndarray:
    """Eq. 25 with V = 0, and Eq. 26 with gamma = 0."""
    weight = probabilities(TransverseIsing(np.zeros(4), w * PAIRS, gamma))
    weight = np.bincount(CLASS_OF_STATE, weight) * np.exp([V, 0, 0])
    return weight / weight.sum()


def matched(shares: Callable[[float], np.ndarray], class_one: float) -> tuple[float, ...]:
    """The coupling at which class 1 has the given probability, and the other two classes'."""
    w = brentq(lambda w: shares(w)[0] - class_one, -2, 5)
    return w, *shares(w)[1:]


def main(arguments: list[str] | None = None) -> None:
    options = report.make_parser(__doc__).parse_args(arguments)
    strengths = {"gamma": np.linspace(0, 4, 9), "V": np.linspace(0, 2, 9)}
    records = pd.DataFrame(
        (
            (share, term, value, *matched(partial(class_shares, **{term: value}), share))
            for share in CLASS_ONE_SHARES
            for term, values in strengths.items()
            for value in values
        ),
        columns=["class 1", "term", "strength", "w", "class 2", "class 3"],
    )
    figure, axes = plt.subplots(1, 2, figsize=(8.5, 3.6), sharey=True, layout="constrained")
    for ax, term in zip(axes, ("transverse field, gamma", "four-way term, V"), strict=True):
        for share, group in records[records.term == term.split()[-1]].groupby("class 1"):
            change = group["class 2"] - group["class 2"].iloc[0]
            ax.plot(group.strength, change, ".-", label=f"class 1 at {share}")
        ax.axhline(0, color="grey", linewidth=0.8)
        ax.set_xlabel(term)
    axes[0].set_ylabel("class 2, less the pairwise model's")
    axes[0].legend()
    shown = records[records.strength.isin([0, 1, 2, 4])].set_index(["class 1", "term", "strength"])
    report.save(options.out, "higher_order", records, {"Probabilities": shown.round(3)}, figure)


if __name__ == "__main__":
    main()
