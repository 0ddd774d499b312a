"""Training samples: how they are assembled, written as `samples` and `frames` shards, and read back."""
