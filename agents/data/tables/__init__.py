"""The one reader of users' tables: JSONL, JSON, CSV, TSV, Parquet and xlsx, as people really save them."""

from agents.data.tables.reading import read_table
from agents.data.tables.table import GOLD_NAMES, ID_NAMES, PROBLEM_NAMES, DataTable, Row, cell_text, find_column

__all__ = ["GOLD_NAMES", "ID_NAMES", "PROBLEM_NAMES", "DataTable", "Row", "cell_text", "find_column", "read_table"]
