"""Pictures of samples, for `show` and for the reports of `audit` and `evaluate`."""
