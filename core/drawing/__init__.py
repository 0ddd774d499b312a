"""Pictures of samples, for `show` and for the audit's report."""
