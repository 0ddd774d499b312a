import io

import numpy as np
from PIL import Image

from scenebeam.core.work.receipts import recorded_versions
from support.result_versions import digests, logical


def test_a_result_that_changes_gets_a_new_version():
    recorded = {job: entry.digest for job, entry in recorded_versions().items()}
    assert digests() == recorded, "old receipts would give other results; if that is meant, run `make result-versions`"


def test_a_digest_sees_values_and_not_their_encodings():
    def row(level, pixel, x):
        png = io.BytesIO()
        Image.fromarray(np.full((9, 9), pixel, np.uint8)).save(png, "png", compress_level=level)
        return logical({"mask": png.getvalue(), "x": x}, "/nowhere")

    assert row(0, 7, 0.1 + 0.2) == row(9, 7, 0.3)
    assert row(9, 8, 0.3) != row(9, 7, 0.3) != row(9, 7, 0.301)
