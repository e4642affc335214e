"""How many rows identify gamma? Students of the right form learn from teachers with known fields.

Each teacher is a ring on five slices, with fields uniform between 0.5 and 3.5. Students start from
either of two values, so that the pull of the start shows.
"""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from experiments import report, teachers
from skhsn import QBM
from skhsn.samplers import ExactSampler

SAMPLERS, STARTS = ("exact", "trotter"), (0.5, 2.0)


def accuracy(fits: pd.DataFrame) -> pd.Series:
    return pd.Series(
        {
            "mean learned": fits.learned.mean(),
            "mean true": fits.true.mean(),
            "RMS error": np.sqrt(np.mean((fits.learned - fits.true) ** 2)),
            "Spearman": fits[["learned", "true"]].corr("spearman").iloc[0, 1],
        }
    )


def main(arguments: list[str] | None = None) -> None:
    parser = report.make_parser(__doc__, repeats=5)
    report.add_sizes(parser, 200, 200_000)
    parser.add_argument("--alpha", type=float, default=QBM().alpha, help="0 turns the priors off")
    options, found = parser.parse_args(arguments), []
    for seed, size in product(range(options.repeats), options.sizes):
        rng = np.random.default_rng(seed)
        teacher = teachers.ring(rng.uniform(0.5, 3.5, teachers.N_QUBITS), n_slices=5)
        X = ExactSampler().sample(teacher, size, random_state=rng)
        for sampler, start in product(SAMPLERS, STARTS):
            settings = report.settings(options, seed)
            student = QBM(sampler=sampler, gamma=start, n_slices=5, alpha=options.alpha, **settings)
            pairs = zip(teacher.gamma, student.fit(X).transverse_fields_, strict=True)
            found += [(size, sampler, start, seed, *pair) for pair in pairs]
    records = pd.DataFrame(found, columns=["rows", "sampler", "start", "seed", "true", "learned"])

    panels = records.groupby(["rows", "sampler"])
    figure, axes = plt.subplots(
        1, len(panels), figsize=(3 * len(panels), 3.4), sharey=True, layout="constrained"
    )
    for ax, ((size, sampler), panel) in zip(axes, panels, strict=True):
        for (start, fits), marker in zip(panel.groupby("start"), "o^", strict=True):
            ax.plot(fits.true, fits.learned, marker, alpha=0.7, ms=4, label=f"from {start}")
        ax.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        ax.set(title=f"{size:,} rows, {sampler}", xlabel="true gamma", xlim=(0, 4), ylim=(0, 5.1))
    axes[0].set_ylabel("learned gamma")
    axes[0].legend()
    table = records.groupby(["rows", "sampler", "start"])[["true", "learned"]].apply(accuracy)
    tables = {"Learned against true gamma, over all qubits and teachers": table.round(2)}
    report.save(options.out, "gamma_recovery", records, tables, figure)


if __name__ == "__main__":
    main()
