"""`diff`: what has changed between two outputs of `index`.

`indices` reads their rows, `structure` pairs and compares all but the boxes, and `boxes` compares those.
"""
