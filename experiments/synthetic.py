"""Fig. 2A: density estimation on noisy prototypes, with a new distribution in each repeat."""

import numpy as np
import pandas as pd

from benchmarks.baselines import RowScores
from benchmarks.data import Split
from experiments import density, report
from skhsn.datasets import make_prototypes

N_DRAWS_TO_SEE_EVERY_ROW = 200_000  # no possible row is rarer than 1 in 4,860


def true_log_prob(seed: int) -> RowScores:
    X, chances = make_prototypes(
        N_DRAWS_TO_SEE_EVERY_ROW, return_probabilities=True, random_state=seed
    )
    place = 2 ** np.arange(X.shape[1])
    table = np.full(2 ** X.shape[1], -np.inf)
    table[X @ place] = np.log(chances)
    return lambda rows: table[rows.astype(int) @ place]


def main(arguments: list[str] | None = None) -> None:
    parser = report.make_parser(__doc__, repeats=5)
    report.add_sizes(parser, 100)
    density.add_options(parser)
    options, found = parser.parse_args(arguments), []
    for seed in range(options.repeats):
        truth = true_log_prob(seed)
        for size in options.sizes:
            X = Split(*np.split(make_prototypes(3 * size, random_state=seed), 3))
            scores = density.measure(X, options, seed, truth=truth)
            found += [{"rows": size, "seed": seed, **record} for record in scores]
    records = pd.DataFrame(found)
    report.save(options.out, "synthetic", records, density.tables(records), density.figure(records))


if __name__ == "__main__":
    main()
