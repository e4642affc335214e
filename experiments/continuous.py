"""Section 3.1: VAE, QVAE and QVAE-h on continuous, standardised gene expression."""

from collections.abc import Iterator

import matplotlib.pyplot as plt
import pandas as pd

from benchmarks import baselines
from benchmarks.data import Split
from experiments import genes, report
from experiments.models import make_autoencoders

REFERENCES = {"Gaussian": baselines.full_gaussian, "mixture": baselines.gaussian_mixture}
COMPARISONS = [("QVAE", "VAE"), ("QVAE", "DVAE"), ("QVAE-h", "QVAE"), ("QVAE-h", "VAE")]
COVARIANCES = ("diag", "full")  # the same for all four, or it would decide the comparison


def measure(X: Split, settings: dict) -> Iterator[tuple[str, str, float]]:
    for covariance in COVARIANCES:
        for name, model in make_autoencoders(covariance_type=covariance, **settings).items():
            model.fit(X.train, X_val=X.valid)
            yield covariance, name, model.log_likelihood(X.test).mean()
    for name, family in REFERENCES.items():
        yield "full", name, baselines.evaluate(family, X)[1].mean()


def main(arguments: list[str] | None = None) -> None:
    parser = report.make_parser(__doc__, repeats=5)
    genes.add_options(parser, 100)
    options = parser.parse_args(arguments)
    records = pd.DataFrame(
        (
            (part.size, part.seed, *record)
            for part in genes.partitions(parser, options, binary=False)
            for record in measure(part.X, report.settings(options, part.seed))
        ),
        columns=["rows", "seed", "covariance", "model", "value"],
    )
    groups, tests = records.groupby(["rows", "covariance"], sort=False), {}
    figure, axes = plt.subplots(
        1, len(groups), figsize=(4 * len(groups), 3.6), sharey=True, layout="constrained"
    )
    for ax, ((size, covariance), group) in zip(axes, groups, strict=True):
        scores = report.by_model(group)
        tests[size, covariance] = report.paired_tests(scores, COMPARISONS)
        report.draw_repeats(ax, scores)
        ax.set_title(f"{size} rows, {covariance} covariance")
    axes[0].set_ylabel("test log-likelihood per row")
    tables = {
        "Test log-likelihood in nats per row (mean +- standard error)": report.summarise(
            records, ["rows", "model"], "covariance", "value"
        ),
        "One-tailed paired t-tests": pd.DataFrame(tests),
    }
    report.save(options.out, "continuous", records, tables, figure)


if __name__ == "__main__":
    main()
