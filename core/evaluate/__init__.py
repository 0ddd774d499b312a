"""The work of `evaluate`: it scores the boxes of a model against the labels, and finds labels that may be wrong."""
