"""Tables: each declared once, filled from scenes, and written as Parquet shards."""

from .job import TablesWork, table_named
from .table import Table

__all__ = ["Table", "TablesWork", "table_named"]
