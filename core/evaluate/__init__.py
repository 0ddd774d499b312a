"""The work of `evaluate`: it scores a model's boxes against the labels, and finds labels that are probably wrong.

`job` drives the rest. `inputs` decides which classes are scored, `frames` reads the boxes, `results` streams a nuScenes
results file, `metrics` and `suspects` work on the matches, and `documents` writes what they found.
"""
