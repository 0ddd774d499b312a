"""Training samples: how they are assembled, and written as `samples` and `frames` shards."""
