"""`diff`: what has changed between two outputs of `index`."""
