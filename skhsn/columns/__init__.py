"""Reading a table: the types and levels of its columns, and rows given back in its form."""

from skhsn.columns.column import Column
from skhsn.columns.given import read_given
from skhsn.columns.predictors import Predictors
from skhsn.columns.schema import Schema
from skhsn.columns.table import Table, read_table

__all__ = ["Column", "Predictors", "Schema", "Table", "read_given", "read_table"]
