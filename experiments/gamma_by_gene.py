"""Fig. 2C: the coupling between slices, -gamma', by layer and by gene, under the paper's recipe.

The paper reads agreement between models as a sign of interactions between genes. Here are three
checks on that: agreement between partitions, a table whose columns are shuffled apart, and the
spread over bootstrap refits.
"""

import argparse
from collections.abc import Iterator
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from benchmarks.data import Split
from experiments import genes, report
from experiments.models import make_models
from skhsn.inspection import transverse_fields
from skhsn.plotting import TransverseFieldDisplay

MODELS = ["QBM-p", "QBM-h", "QBM-h-aux"]
SHUFFLED = "QBM-h, shuffled"


def measure(part: genes.Partition, options: argparse.Namespace) -> Iterator[tuple]:
    rng = np.random.default_rng(part.seed)
    shuffled = Split(*(rng.permuted(rows, axis=0) for rows in part.X))
    runs = {name: (name, part.X) for name in MODELS} | {SHUFFLED: ("QBM-h", shuffled)}
    for label, (name, X) in runs.items():
        # A seed each, since fits from the same initial weights might agree for that reason alone.
        settings = report.settings(options, int(rng.integers(2**31)))
        train, valid, _ = (pd.DataFrame(rows, columns=part.genes) for rows in X)
        model = make_models("paper", **settings)[name].fit(train, X_val=valid)
        layers = {"output": -1} if name == "QBM-p" else {"latent": 1, "output": -1}
        for layer, index in layers.items():
            fields = transverse_fields(model, train, layer=index)
            medians = np.median([fields.gamma, fields.slice_coupling], axis=1)
            for unit, gamma, coupling in zip(fields.names, *medians, strict=True):
                yield label, layer, unit, gamma, coupling


def agreement(records: pd.DataFrame) -> pd.DataFrame:
    """Rank correlations of the genes' -gamma', over the genes that two fits share."""
    fits = records.query("layer == 'output'").pivot_table("value", "unit", ["model", "seed"])
    rho, seeds = fits.corr("spearman", min_periods=3), records.seed.unique()
    pairs = {
        f"{a} and {b}, same partition": [rho.loc[(a, seed), (b, seed)] for seed in seeds]
        for a, b in combinations(MODELS, 2)
    }
    for name in MODELS:
        pairs[f"{name}, two partitions"] = [
            rho.loc[(name, a), (name, b)] for a, b in combinations(seeds, 2)
        ]
    return pd.DataFrame({k: pd.Series(v).agg(["mean", "min", "max"]) for k, v in pairs.items()}).T


def main(arguments: list[str] | None = None) -> None:
    parser = report.make_parser(__doc__, repeats=5)
    genes.add_options(parser, 100)
    parser.add_argument("--refits", type=report.count_from(2), default=20, help="of the bootstrap")
    options = parser.parse_args(arguments)
    if len(options.sizes) > 1:
        parser.error("--sizes takes one number here.")
    parts = genes.partitions(parser, options)
    records = pd.DataFrame(
        ((part.seed, *record) for part in parts for record in measure(part, options)),
        columns=["seed", "model", "layer", "unit", "gamma", "value"],
    )

    figure, axes = plt.subplots(1, 3, figsize=(13, 4), width_ratios=(3, 4, 4), layout="constrained")
    layers = records.groupby(["seed", "model", "layer"], sort=False, as_index=False).value.median()
    report.draw_repeats(
        axes[0], report.by_model(layers.assign(model=layers.model + ", " + layers.layer))
    )
    axes[0].set(title="By layer, all partitions", ylabel="-gamma'")
    first = records.query("layer == 'output' and seed == 0")
    for (name, group), marker in zip(first.groupby("model", sort=False), "os^x", strict=True):
        axes[1].plot(group.value.to_numpy(), marker, label=name)
    axes[1].set_xticks(range(options.genes), parts[0].genes, rotation=90, parse_math=False)
    axes[1].set(title="By gene, first partition", ylabel="-gamma'")
    axes[1].margins(y=0.3)
    axes[1].legend(loc="upper center", ncols=2, fontsize="small")

    train, valid, _ = (pd.DataFrame(rows, columns=parts[0].genes) for rows in parts[0].X)
    model = make_models("paper", **report.settings(options, 0))["QBM-h"].fit(train, X_val=valid)
    fields = TransverseFieldDisplay.from_estimator(
        model, train, n_refits=options.refits, random_state=0, ax=axes[2]
    ).fields
    axes[2].set_xlabel("gamma of QBM-h, first partition")
    spread = {
        "gamma": fields.gamma.mean(axis=0),
        "5%": fields.interval[0],
        "95%": fields.interval[1],
    }
    tables = {
        "Median -gamma' (mean +- standard error over partitions)": report.summarise(
            layers, ["model"], "layer", "value"
        ),
        "Spearman correlation of the genes' -gamma'": agreement(records).round(2),
        f"Bootstrap of QBM-h, first partition; gamma starts at {fields.initial}": pd.DataFrame(
            spread, fields.names
        ).round(3),
    }
    report.save(
        options.out,
        "gamma_by_gene",
        records.rename(columns={"value": "slice_coupling"}),
        tables,
        figure,
    )


if __name__ == "__main__":
    main()
