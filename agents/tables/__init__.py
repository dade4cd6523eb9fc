"""The one reader of users' tables: JSONL, JSON, CSV, TSV, Parquet and xlsx, as people really save them."""

from agents.tables.columns import GOLD_NAMES, ID_NAMES, PROBLEM_NAMES, find_column
from agents.tables.reading import read_table
from agents.tables.table import Row, Table, cell_text

__all__ = ["GOLD_NAMES", "ID_NAMES", "PROBLEM_NAMES", "Row", "Table", "cell_text", "find_column", "read_table"]
