import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from scenebeam.core.arrays import Npz
from scenebeam.core.dgp.clouds import read_cloud
from scenebeam.core.errors import DataError
from scenebeam.core.model.images import read_image
from scenebeam.core.model.labels import LabelFile
from scenebeam.core.schema.records import load_json, parse
from support.encode import npz, picture

POINTS = np.array([[1.5, 2, 3, 7], [4, 5, -6.25, 200]])
HEADER = (
    "ply\nformat {} 1.0\ncomment made up\nelement vertex 2\n"
    "property float x\nproperty float y\nproperty double z\nproperty uchar intensity\nend_header\n"
)


def packed(order):
    return b"".join(struct.pack(f"{order}ffdB", x, y, z, int(i)) for x, y, z, i in POINTS)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.npz", npz(data=POINTS)),
        ("a.NPZ", npz(np.savez, arr_0=np.asfortranarray(POINTS).astype(">f4"))),
        ("a.ply", HEADER.format("binary_little_endian").encode() + packed("<")),
        ("a.ply", HEADER.format("binary_big_endian").encode() + packed(">")),
        ("a.ply", (HEADER.format("ascii") + "1.5 2 3 7\n\n4 5 -6.25 200\n").replace("\n", "\r\n").encode()),
        ("a.ply", HEADER.format("binary_little_endian").encode() + POINTS.tobytes()),
    ],
    ids=["npz", "stored", "little", "big", "text", "doubles under a narrow header"],
)
def test_cloud_encodings(name, data):
    cloud = read_cloud(data, name, ["X", "Y", "Z", "INTENSITY"])
    assert cloud.stack(["X", "Y", "Z", "INTENSITY"]).tolist() == POINTS.tolist()
    assert cloud.encoded == data


def test_declared_order_names_the_columns():
    cloud = read_cloud(npz(data=POINTS), "a.npz", ["INTENSITY", "X", "Y", "Z"])
    assert cloud.stack().tolist() == POINTS[:, 1:].tolist()
    assert list(read_cloud(npz(data=POINTS), "a.npz").channels) == ["X", "Y", "Z", "CHANNEL_3"]


def test_empty_cloud():
    assert read_cloud(npz(data=np.zeros(0)), "a.npz").stack().shape == (0, 3)


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.npz", npz(data=POINTS)[:-30], "truncated"),
        ("a.npz", npz(np.savez, data=POINTS).replace(struct.pack("<d", 1.5), struct.pack("<d", 2.5)), "checksum"),
        ("a.npz", npz(data=np.array([{"a": 1}])), "pickled"),
        ("a.npz", npz(a=POINTS, b=POINTS), "no array named data; it has: a, b"),
        ("a.npz", npz(data=np.zeros((2, 2, 2))), "shape"),
        ("a.npz", npz(data=np.array([["a", "b", "c"]])), "not of single numbers"),
        ("a.ply", HEADER.format("binary_little_endian").encode() + packed("<")[:-1], "1 of 2 vertices"),
        ("a.ply", HEADER.format("ascii").encode() + b"1 2 3 4\n1 2 x 4\n", "damaged"),
        ("a.ply", b"ply\nformat ascii", "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_clouds(name, data, reason):
    with pytest.raises(DataError, match=reason):
        read_cloud(data, name)


def test_archive_that_claims_to_be_huge_is_refused_before_inflating():
    data = bytearray(npz(data=POINTS))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 2**31)
    assert zipfile.ZipFile(io.BytesIO(data)).infolist()[0].file_size == 2**31
    with pytest.raises(DataError, match="over the limit of 256 MB"):
        Npz(bytes(data), "a.npz")["data"]


def test_image_that_claims_to_be_huge_is_refused_before_decoding():
    data = bytearray(picture(np.zeros((2, 2), np.uint8)))
    struct.pack_into(">II", data, 16, 9000, 9000)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    with pytest.raises(DataError, match="limit of 80,000,000 pixels"):
        read_image(bytes(data), "a.png")


NOISE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)


@pytest.mark.parametrize("format_", ["JPEG", "PNG"])
@pytest.mark.parametrize("step", ["rgb", "require_whole"])
def test_truncated_image(format_, step):
    image = read_image(picture(NOISE, format_)[:-400], "a")
    with pytest.raises(DataError, match="damaged image"):
        getattr(image, step)()


@pytest.mark.parametrize(
    ("format_", "options"), [("JPEG", {}), ("JPEG", {"subsampling": 0}), ("JPEG", {"progressive": True}), ("PNG", {})]
)
def test_pixels_are_pillows(format_, options):
    data = picture(NOISE, format_, **options) + b"trailer"
    image = read_image(data, "a")
    image.require_whole()
    assert np.array_equal(image.rgb(), Image.open(io.BytesIO(data)))


def test_sixteen_bit_grey_keeps_its_high_byte():
    assert read_image(picture(np.array([[0x1234]], np.uint16)), "a").rgb().tolist() == [[[0x12] * 3]]


@pytest.mark.parametrize(
    ("format_", "mode", "options"),
    [
        *(("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")),
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("PNG", "RGB", {"transparency": tuple(NOISE[0, 0].tolist())}),
    ],
)
def test_every_colour_mode_reads_as_in_pillow(format_, mode, options):
    Image.fromarray(NOISE).convert(mode).save(file := io.BytesIO(), format_, **options)
    image, expected = read_image(file.getvalue(), "a"), Image.open(file)
    assert (image.width, image.height, image.channels) == (50, 40, len(expected.getbands()))
    assert np.array_equal(image.rgb(), expected.convert("RGB"))


def ply(encoding, *lines):
    return "\n".join(["ply", f"format {encoding} 1.0", *lines, "end_header", ""]).encode()


AWKWARD_PLY = (
    "comment end_header",
    *("element camera 1", "property list uchar short views", "property float zoom"),
    *("element vertex 2", "property float x", "property list ushort int seen", "property float y"),
    *("property double z", "property uchar scalar_Intensity"),
    *("element face 1", "property list uchar int vertex_indices"),
)


def awkward_rows(order):
    return b"".join(
        [
            struct.pack(f"{order}Bhhf", 2, 8, 9, 1),
            struct.pack(f"{order}fHiifdB", 1.5, 2, 70, 80, 2, 3, 7),
            struct.pack(f"{order}fHfdB", 4, 0, 5, -6.25, 200),
            struct.pack(f"{order}Biii", 3, 0, 1, 0),
        ]
    )


AWKWARD_TEXT = ply("ascii", *AWKWARD_PLY) + b"2 8 9 1\n1.5 2 70 80 2 3 7\n4 0 5 -6.25 200\n3 0 1 0\n"


@pytest.mark.parametrize(
    "data",
    [
        AWKWARD_TEXT,
        AWKWARD_TEXT.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + AWKWARD_TEXT.replace(b"\n", b"\r\n"),
        ply("binary_little_endian", *AWKWARD_PLY) + awkward_rows("<"),
        ply("binary_big_endian", *AWKWARD_PLY) + awkward_rows(">"),
    ],
)
def test_ply_with_lists_and_other_elements(data):
    cloud = read_cloud(data, "a.ply", ["X", "Y", "Z", "INTENSITY"])
    assert (cloud.stack(list(cloud.channels)).tolist(), cloud.lacking) == (POINTS.tolist(), ())
    with pytest.raises(DataError, match="damaged PLY"):
        read_cloud(data[:-20], "a.ply")


def test_declared_channels_that_the_file_lacks():
    named = HEADER.format("binary_little_endian").encode() + packed("<")
    assert read_cloud(named, "a.ply", ["X", "Y", "Z", "RING"]).lacking == ("RING",)
    assert read_cloud(npz(data=POINTS[:, :3]), "a.npz", ["X", "Y", "Z", "INTENSITY"]).lacking == ("INTENSITY",)


def test_a_headerless_cloud_is_named():
    with pytest.raises(DataError, match=r"headerless \.bin cloud"):
        read_cloud(POINTS.tobytes(), "a.pcd.bin")


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.npz", npz(data=np.zeros((5_000_001, 1), np.uint8)), "5,000,001 points"),
        ("a.npz", npz(data=np.zeros((1, 257))), "257 channels"),
        ("a.ply", ply("ascii", "element vertex 5000000", *(f"property float {c}" for c in "xyzabc")), "values"),
    ],
)
def test_clouds_over_the_limits(name, data, reason):
    with pytest.raises(DataError, match=f"{reason}, over the limit"):
        read_cloud(data, name)


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (read_image, "a.jpg"),
        *((read_cloud, name) for name in ("a.npz", "a.npy", "a.ply", "a.bin")),
        (Npz, "a.npz"),
        (load_json, "a.json"),
        (load_json, "a.bin"),
        (lambda data, url: LabelFile(url, data, None, None, []), "flow.exr"),
    ],
)
def test_a_git_lfs_pointer_is_named(read, name):
    with pytest.raises(DataError, match="Git LFS pointer"):
        read(b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n", name)


def test_a_file_of_too_many_objects_is_refused_before_parsing():
    with pytest.raises(DataError, match="JSON objects and lists, over the limit of 2,000,000"):
        parse("dgp.proto.AgentGroup", b"{}," * 2_000_001, "agents.json")


def test_parallel_domains_binary_form_is_named():
    with pytest.raises(DataError, match="binary protobuf, as Parallel Domain"):
        load_json(b"\x0a\x03abc", "scene.bin")
