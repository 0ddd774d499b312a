"""Tables: each declared once, filled from scenes, and written as Parquet shards."""

from ..columns import Table
from .job import TablesWork, table_named

__all__ = ["Table", "TablesWork", "table_named"]
