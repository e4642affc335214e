"""Tables for the tests of `skhsn.columns`, and short ways through its interface."""

import numpy as np
import pandas as pd

from skhsn.columns import Schema, read_table


def learn(X, column_types="auto", weight=None, **options):
    table = read_table(X)
    weight = np.ones(table.shape[0]) if weight is None else weight
    return Schema.learn(table, weight, column_types, **options)


def read(schema, X, **options):
    """The numbers of all rows, and their cost of unseen levels."""
    _, numbers, costs = zip(*schema.blocks(read_table(X), **options), strict=True)
    return np.vstack(numbers), np.concatenate(costs)


def patients():
    return pd.DataFrame(
        {
            "smokes": ["yes", "no", None, "no", "yes"],
            "grade": pd.Categorical(
                ["high", "low", "low", None, "high"], ["low", "mid", "high"], ordered=True
            ),
            "site": pd.Categorical([30, None, 10, 20, 10]),
            "visits": pd.array([0, 3, None, 7, 3], "Int16"),
            "dose": np.float32([0.1, 2.5, np.nan, 1.25, 8]),
            "flag": [True, False, False, True, False],
        },
        index=list("vwxyz"),
    )


NAN = np.nan
PATIENT_NUMBERS = np.array(
    [
        [1, 1, 2, 0, np.float32(0.1), 1],
        [0, 0, NAN, 3, 2.5, 0],
        [NAN, 0, 0, NAN, NAN, 0],
        [0, NAN, 1, 7, 1.25, 1],
        [1, 1, 0, 3, 8, 0],
    ]
)
