"""Scores, imputations and fits of the default models, as ratios to release 0.1.0 on one core.

    python -m benchmarks.released --released CHECKOUT --data DIR

Each version runs in a process of its own, fits 2,000 rows and is timed on its own model, with the
work that a model needs once included. The release's cost per row is flat, so it is timed on as many
rows as fit in a few seconds. Accuracy is compared on one model, the release's, which both can open:
noise is the root mean square difference between two seeds, over the root of 2. The release
scores a short anneal of that model and this version its Boltzmann distribution, so where its
training left wells far from the data, the log-likelihood falls. Compare "its own fit" then.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.timing import make_table, report, seconds

N_FITTED, N_SCORED, N_IMPUTED = 2000, 3000, 1000
MISSING_SHARE = 0.1
RELEASED_SECONDS = 2.0  # for each timing of the release
# The release needs minutes for a default fit of the widest tables, so both get a few epochs there.
CASES = {
    "small": ("QBMp", None),
    "nltcs-p": ("QBMp", None),
    "nltcs-h": ("QBMh", None),
    "plants-p": ("QBMp", None),
    "plants-h": ("QBMh", None),
    "dna-p": ("QBMp", None),
    "dna-h": ("QBMh", 30),
    "wide-p": ("QBMp", 5),
    "wide-h": ("QBMh", 5),
}


def tables(case: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Rows to fit, and others to score."""
    name = case.partition("-")[0]
    if name == "small":
        return tuple(np.split(make_table(200, 8), 2))
    if name == "wide":
        return tuple(np.split(make_table(1000 + N_SCORED, 1000), [1000]))
    parts = np.load(folder / f"{name}.npz")
    others = np.vstack([parts["test"], parts["valid"], parts["train"]])
    return parts["train"][:N_FITTED], others[:N_SCORED]


def with_holes(rows: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(rows.shape) < MISSING_SHARE, np.nan, rows)


def cold_seconds(stored: bytes, method: str, rows: np.ndarray) -> float:
    """On a model that has worked nothing out yet."""
    return seconds(lambda: getattr(pickle.loads(stored), method)(rows), repeats=1)


def projected_seconds(stored: bytes, method: str, rows: np.ndarray) -> tuple[float, int]:
    """The time for all rows from that of the first few distinct ones, and how many those were."""
    distinct = rows[np.sort(np.unique(np.nan_to_num(rows, nan=2), axis=0, return_index=True)[1])]
    first = cold_seconds(stored, method, distinct[:2])
    count = int(np.clip(2 * RELEASED_SECONDS / first, 6, len(distinct)))
    each = (cold_seconds(stored, method, distinct[:count]) - first) / (count - 2)
    return first + each * (len(distinct) - 2), count


def accuracy(stored: bytes, rows: np.ndarray) -> dict[str, float]:
    models, holed = [pickle.loads(stored) for _ in range(2)], with_holes(rows)
    models[1].seed_ += 1
    scores = np.array([model.log_likelihood(rows) for model in models])
    filled = np.array([model.impute(holed[::4])[np.isnan(holed[::4])] for model in models])
    return {
        "log-likelihood": scores.mean(),
        "its noise": np.sqrt(scores.var(axis=0, ddof=1).mean()),
        "imputation RMSE": np.sqrt(((filled - rows[::4][np.isnan(holed[::4])]) ** 2).mean()),
        "its noise ": np.sqrt(filled.var(axis=0, ddof=1).mean()),
    }


def measure(case: str, folder: Path, scratch: Path, is_released: bool) -> dict:
    """Runs in the subprocess, under whichever skhsn is first on its path."""
    import skhsn

    name, max_iter = CASES[case]
    train, test = tables(case, folder)
    model = getattr(skhsn, name)(random_state=0, max_iter=max_iter or "auto")
    warm = getattr(skhsn, name)(max_iter=1, random_state=0).fit(train[:60, :24])
    warm.impute(with_holes(train[:4, :24]))  # loads the kernels
    if case == "small":
        return {"fit and score": seconds(lambda: model.fit(train).log_likelihood(test), repeats=5)}
    times = {"fit": seconds(lambda: model.fit(train), repeats=1)}
    stored, holed = pickle.dumps(model), with_holes(test[:N_IMPUTED])
    if is_released:
        times["log_likelihood"], count = projected_seconds(stored, "log_likelihood", test)
        times["impute"] = projected_seconds(stored, "impute", holed)[0]
        (scratch / case).write_bytes(pickle.dumps((stored, count)))
    else:
        times["log_likelihood"] = cold_seconds(stored, "log_likelihood", test)
        times["impute"] = cold_seconds(stored, "impute", holed)
    common, count = pickle.loads((scratch / case).read_bytes())
    own = model.log_likelihood(test[:count]).mean()
    return times | {"accuracy": accuracy(common, test[:count]) | {"its own fit": own}}


def in_subprocess(checkout: Path, *arguments: object) -> dict:
    here = Path(__file__).resolve().parents[1]
    # Both checkouts have a `benchmarks`, so this one's is imported before the other comes first.
    program = (
        f"import sys; sys.path.insert(0, {str(here)!r}); import benchmarks.released as this; "
        f"sys.path.insert(0, {str(checkout)!r}); this.answer(*sys.argv[1:])"
    )
    single = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [sys.executable, "-c", program, *map(str, arguments)]
    output = subprocess.check_output(command, env=os.environ | single)
    return json.loads(output)


def answer(case: str, folder: str, scratch: str, version: str) -> None:
    warnings.simplefilter("ignore")  # short fits do not converge
    print(json.dumps(measure(case, Path(folder), Path(scratch), version == "released")))


def compare(case: str, old: dict, new: dict) -> None:
    print(f"\n{case}")
    for name in old.get("accuracy", ()):
        print(f"  {name.strip():16}{old['accuracy'][name]:10.3f} ->{new['accuracy'][name]:10.3f}")
    is_default_and_wide = case in ("plants-p", "plants-h", "dna-p")
    targets = {"log_likelihood": 20, "impute": 10, "fit": 2 * is_default_and_wide}
    for name, least in (targets | {"fit and score": 1}).items():
        if name in old:
            title = f"  {name}, {old[name]:.3g} s -> {new[name]:.3g} s"
            ratio = old[name] / new[name]
            report(title, ratio, at_least=least) if least else print(f"{title}: {ratio:.2f}")


def main() -> None:
    from benchmarks.data import add_data_option

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--released", type=Path, required=True, help="a checkout of release 0.1.0")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    add_data_option(parser)
    args = parser.parse_args()
    if not (args.released / "skhsn").is_dir():
        parser.error(f"{args.released} holds no skhsn folder.")
    versions = {"released": args.released.resolve(), "this": Path(__file__).resolve().parents[1]}
    with tempfile.TemporaryDirectory() as scratch:
        for case in args.cases:
            old, new = (
                in_subprocess(checkout, case, args.data.resolve(), scratch, version)
                for version, checkout in versions.items()
            )
            compare(case, old, new)


if __name__ == "__main__":
    main()
