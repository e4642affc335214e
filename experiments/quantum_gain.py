"""A task on which the transverse field helps: measurements of a critical quantum Ising ring.

The task is chosen to favour it. A classical machine with hidden units, and a teacher with random
couplings, show how far the gain carries. Both teachers are true quantum machines, without slices.
"""

import matplotlib.pyplot as plt
import pandas as pd

from experiments import report, teachers
from skhsn import QBM
from skhsn.samplers import ExactSampler

STUDENTS = {
    "classical": {"quantum": False, "sampler": "exact"},
    "classical, 2 hidden": {"quantum": False, "sampler": "exact", "n_hidden": 2},
    "quantum": {"sampler": "exact"},
    "quantum, Trotter sampler": {},
}
LOSS = "KL divergence (millinats)"


def main(arguments: list[str] | None = None) -> None:
    parser = report.make_parser(__doc__, repeats=5)
    report.add_sizes(parser, 200, 2000, 20_000, 200_000)
    options, found = parser.parse_args(arguments), []
    for seed in range(options.repeats):
        gamma = teachers.COUPLING
        tasks = {"ring": teachers.ring(gamma), "spin glass": teachers.spin_glass(gamma, seed)}
        for task, teacher in tasks.items():
            for size in options.sizes:
                X = ExactSampler().sample(teacher, size, random_state=seed)
                for name, kind in STUDENTS.items():
                    student = QBM(**kind, **report.settings(options, seed)).fit(X)
                    found.append(
                        (task, size, seed, name, 1000 * teachers.divergence(teacher, student))
                    )
    records = pd.DataFrame(found, columns=["teacher", "rows", "seed", "model", LOSS])

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    for ax, (task, group) in zip(axes, records.groupby("teacher"), strict=True):
        report.draw_curves(ax, group, "model", "rows", LOSS)
        ax.set(title=task, yscale="log")
    axes[0].legend()
    tests = {
        key: report.paired_tests(
            -group.pivot_table(LOSS, "seed", "model"),
            [("quantum", "classical"), ("quantum", "classical, 2 hidden")],
        )
        for key, group in records.groupby(["teacher", "rows"])
    }
    tables = {
        f"{LOSS} from the teacher (mean +- standard error)": report.summarise(
            records, ["teacher", "rows"], "model", LOSS, digits=2
        ),
        "Gains in millinats, with one-tailed paired t-tests": pd.DataFrame(tests).T,
    }
    report.save(options.out, "quantum_gain", records, tables, figure)


if __name__ == "__main__":
    main()
