import numpy as np
import pyarrow as pa
import pytest

from scenebeam.core.columns import BYTES, INT64, Column, Table

TABLE = Table("t", "", (Column("encoded", BYTES, "", True), Column("ids", pa.list_(INT64), "", True)))
ROWS = [(b"x" * 5000, np.arange(5000)), (None, None), (b"", np.arange(0)), (b"y", np.arange(3, dtype=np.uint32))]


@pytest.mark.parametrize("first", range(len(ROWS)))
def test_long_short_and_null_values_share_a_batch_in_any_order(first):
    rows = ROWS[first:] + ROWS[:first]
    expected = [{"encoded": encoded, "ids": None if ids is None else ids.tolist()} for encoded, ids in rows]
    assert TABLE.batch(rows).to_pylist() == expected


def test_an_image_is_not_copied():
    data = TABLE.batch(ROWS)["encoded"].chunk(0).buffers()[2]
    assert data.address == pa.py_buffer(ROWS[0][0]).address
