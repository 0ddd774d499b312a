import gzip
from io import BytesIO

import pytest

from scenebeam.core.errors import DataError
from scenebeam.core.tfrecord import frame, read_records
from support.shared import shared

ABC = bytes.fromhex("03 00 00 00 00 00 00 00 b0 99 49 0e 61 62 63 6e 57 f1 21")


def read(data, **options):
    return list(read_records(BytesIO(data), "a.tfrecord", **options))


def test_a_record_is_framed_as_tensorflow_frames_it():
    assert frame(b"abc") == ABC


def test_a_file_from_tensorflow_is_read_and_rewritten_exactly():
    data = shared("waymo/expected/occupancy/synthetic.tfexample.tfrecord").read_bytes()
    assert b"".join(map(frame, read(data))) == data


@pytest.mark.parametrize("payloads", [[], [b""], [b"a", b"", b"\0" * 70_000]])
def test_records_come_back_in_order(payloads):
    assert read(b"".join(map(frame, payloads))) == payloads


@pytest.mark.parametrize("length", range(1, len(ABC)))
def test_a_file_cut_anywhere_is_refused(length):
    with pytest.raises(DataError, match=r"a\.tfrecord: cut short .*record 1"):
        read(ABC + ABC[:length])


@pytest.mark.parametrize("position", range(len(ABC)))
def test_a_flipped_bit_anywhere_is_refused(position):
    damaged = bytearray(ABC)
    damaged[position] ^= 1
    with pytest.raises(DataError, match="record 1 is damaged"):
        read(ABC + damaged)


@pytest.mark.parametrize(("data", "message"), [(gzip.compress(ABC), "gzip"), (b"plain text, at length", "not a TFR")])
def test_other_files_are_named_for_what_they_are(data, message):
    with pytest.raises(DataError, match=message):
        read(data)


def test_a_record_over_the_limit_is_refused_unread():
    with pytest.raises(DataError, match="the limit is 2") as caught:
        read(ABC[:12], limit=2)
    assert caught.value.fault == "too-large"
