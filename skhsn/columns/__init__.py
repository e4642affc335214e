"""Reading a table: its columns' types and distributions, their codings, and rows given back."""

from skhsn.columns.bits import learn_bits
from skhsn.columns.coding import Coding, Standardised, Summary
from skhsn.columns.column import Column
from skhsn.columns.given import read_given
from skhsn.columns.grades import Grades
from skhsn.columns.predictors import Predictors
from skhsn.columns.recorded import recorded_values, snap
from skhsn.columns.schema import Schema
from skhsn.columns.table import Table, read_table
from skhsn.columns.trees import Trees
from skhsn.columns.warps import Warps

__all__ = [
    "Coding",
    "Column",
    "Grades",
    "Predictors",
    "Schema",
    "Standardised",
    "Summary",
    "Table",
    "Trees",
    "Warps",
    "learn_bits",
    "read_given",
    "read_table",
    "recorded_values",
    "snap",
]
