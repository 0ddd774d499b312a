"""Small summaries, taken while a frame's pixels and points are at hand, for the checks that compare frames."""
