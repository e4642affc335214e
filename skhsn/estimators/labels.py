"""Read the labels that shape an embedding."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from skhsn.columns import read_table


def read_labels(y: Any, n_rows: int, classes: list | None) -> tuple[np.ndarray, list]:
    """Each row's index in `classes`, or -1 if it is unlabelled. None learns the classes."""
    y = y.tolist() if np.ma.isMaskedArray(y) else y  # which makes masked labels None
    cells = column_or_1d(np.array(y.to_list() if hasattr(y, "to_list") else y, object))
    if len(cells) != n_rows:
        raise ValueError(f"y has {len(cells)} labels, but X has {n_rows} rows.")
    table = read_table(cells[:, None], "y")
    codes, inverse = np.unique(table.matrix[:, 0], return_inverse=True)
    names = table.labels.get(0)
    seen = [names[int(code)] if names else float(code) for code in codes[~np.isnan(codes)]]
    if classes is None:
        if any(isinstance(label, float) and label % 1 for label in seen):
            raise ValueError(
                "label_weight needs classes, but y holds fractions. Cut it into groups."
            )
        is_signs = set(seen) == {-1, 1}  # two classes, where -1 would otherwise mean no label
        classes = [label for label in seen if is_signs or label not in (-1, "-1")]
        classes.sort(key=lambda label: (isinstance(label, str), label))
        if len(classes) < 2:
            raise ValueError(f"label_weight needs labels of at least 2 classes; got {classes}.")
    elif unseen := [label for label in seen if label not in (*classes, -1, "-1")]:
        raise ValueError(f"y has the class {unseen[0]!r}, which the first piece did not show.")
    index = {label: k for k, label in enumerate(classes)}
    lookup = [index.get(label, -1) for label in seen]
    return np.array([*lookup, -1])[inverse], classes
