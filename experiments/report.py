"""The options that experiments share, and the files that they write."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from scipy import stats


def count_from(low: int):
    def count(text: str) -> int:
        if int(text) < low:
            raise argparse.ArgumentTypeError(f"must be at least {low}")
        return int(text)

    return count


def make_parser(docstring: str, repeats: int | None = None) -> argparse.ArgumentParser:
    """An experiment that trains models gives its default number of `repeats`."""
    parser = argparse.ArgumentParser(
        description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=Path, default="results", metavar="DIR", help="default: %(default)s")
    if repeats is not None:
        add("--repeats", type=count_from(2), default=repeats, help="default: %(default)s")
        add("--max-iter", type=count_from(1), help="cut every fit short, for a trial run")
    return parser


def add_sizes(parser: argparse.ArgumentParser, *default: int) -> None:
    parser.add_argument(
        "--sizes",
        type=count_from(10),
        nargs="+",
        default=default,
        metavar="ROWS",
        help="numbers of training rows; default: %(default)s",
    )


def settings(options: argparse.Namespace, seed: int) -> dict:
    """What every model in one repeat is given."""
    return {"max_iter": options.max_iter or "auto", "random_state": seed}


def summarise(
    records: pd.DataFrame, rows: list[str], column: str, value: str, digits: int = 3
) -> pd.DataFrame:
    """The mean over repeats, and its standard error."""
    groups = records.groupby([*rows, column], sort=False)[value]
    cells = groups.agg(lambda v: f"{v.mean():.{digits}f} +- {v.sem():.{digits}f}")
    return cells.unstack(column, fill_value="", sort=False)


def by_model(records: pd.DataFrame) -> pd.DataFrame:
    """A row per repeat and a column per model."""
    return records.pivot_table("value", "seed", "model", sort=False)


def paired_tests(scores: pd.DataFrame, comparisons: list[tuple[str, str]]) -> dict[str, str]:
    """Mean gains of one column over another, with one-tailed paired t-tests as in the paper."""
    results = {}
    for better, worse in comparisons:
        gain, verdict = scores[better] - scores[worse], "no spread"
        if gain.std() > 1e-12:
            verdict = f"p={stats.ttest_1samp(gain, 0, alternative='greater').pvalue:.2g}"
        results[f"{better} > {worse}"] = f"{gain.mean():+.3f} ({verdict})"
    return results


def draw_repeats(ax: plt.Axes, scores: pd.DataFrame) -> None:
    """A box per column, over the repeats themselves."""
    positions = range(scores.shape[1])
    ax.boxplot(scores, positions=positions, showfliers=False, medianprops={"color": "C3"})
    ax.plot(positions, scores.T.to_numpy(), ".", color="C0", alpha=0.5)
    ax.set_xticks(positions, scores.columns, rotation=30, ha="right", rotation_mode="anchor")


def draw_curves(ax: plt.Axes, records: pd.DataFrame, curve: str, x: str, y: str) -> None:
    """The mean over repeats, with its standard error."""
    for name, group in records.groupby(curve, sort=False):
        values = group.groupby(x)[y]
        ax.errorbar(
            values.mean().index, values.mean(), values.sem(), fmt=".-", capsize=3, label=name
        )
    ax.set(xscale="log", xlabel=x, ylabel=y)


def save(
    folder: Path, name: str, records: pd.DataFrame, tables: dict[str, pd.DataFrame], figure
) -> None:
    """Write every measurement to NAME.csv, the tables to NAME.txt and the figure to NAME.png."""
    folder.mkdir(parents=True, exist_ok=True)
    text = "\n".join(f"{title}\n\n{table.to_string()}\n" for title, table in tables.items())
    records.to_csv(folder / f"{name}.csv", index=False)
    (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    figure.savefig(folder / f"{name}.png", dpi=90)
    plt.close(figure)
    print(f"{text}\nWrote {folder / name}.csv, .txt and .png")
