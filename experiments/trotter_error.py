"""How the distance from the true quantum machine falls with the number of slices, exactly."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from experiments import report
from experiments.teachers import probabilities, spin_glass

GAMMAS, SLICES, N_MACHINES = (0.5, 1, 2, 4), (1, 2, 5, 8, 16, 32, 64), 10
ERROR = "total variation"


def main(arguments: list[str] | None = None) -> None:
    options, found = report.make_parser(__doc__).parse_args(arguments), []
    for gamma in GAMMAS:
        for seed in range(N_MACHINES):
            truth = probabilities(spin_glass(gamma, seed))
            for n_slices in SLICES:
                error = np.abs(probabilities(spin_glass(gamma, seed, n_slices)) - truth).sum() / 2
                found.append((f"gamma = {gamma}", seed, n_slices, error))
    records = pd.DataFrame(found, columns=["field", "seed", "slices", ERROR])
    figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
    report.draw_curves(ax, records, "field", "slices", ERROR)
    ax.plot(SLICES[2:], 10 / np.square(SLICES[2:]), "k:", label="slope of 1 / T squared")
    ax.set_yscale("log")
    ax.set_xticks(SLICES, map(str, SLICES))
    ax.legend()
    table = report.summarise(records, ["slices"], "field", ERROR, digits=5)
    title = f"Total variation, over {N_MACHINES} random machines (mean +- standard error)"
    report.save(options.out, "trotter_error", records, {title: table}, figure)


if __name__ == "__main__":
    main()
