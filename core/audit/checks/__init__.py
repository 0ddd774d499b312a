"""The built-in checks. Their ids and the names of their thresholds are stable, and users read their docstrings."""
