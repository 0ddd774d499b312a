"""Public Beam transforms."""
