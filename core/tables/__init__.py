"""Tables: each declared once, filled from scenes, and written as Parquet shards."""
