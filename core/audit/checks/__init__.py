"""The built-in checks. Their ids and the names of their limits are stable, and their docstrings are the docs."""
