"""What every storage that can be an OUT must do. Unit tests check disk and memory, and bucket tests the rest."""

from concurrent.futures import ThreadPoolExecutor

from scenebeam.core import storage


def check_conditional_writes(folder):
    url = f"{folder}/a b/claim.json"
    assert storage.read_versioned(url) is None
    assert storage.write_if(url, b"first", None)
    data, first = storage.read_versioned(url)
    assert data == b"first"
    assert not storage.write_if(url, b"rival", None)
    assert storage.write_if(url, b"second", first)
    assert not storage.write_if(url, b"late", first)
    assert storage.write_if(url, b"second", first)  # A retry, after an answer that was lost.
    data, second = storage.read_versioned(url)
    assert data == b"second"
    storage.delete([url])
    assert not storage.write_if(url, b"late", second)
    assert list(storage.walk(folder)) == []


def check_no_update_is_lost(folder, writers=4, each=5):
    url = f"{folder}/list"

    def append(writer):
        for number in range(each):
            written = None
            while not written:
                data, version = storage.read_versioned(url) or (b"", None)
                written = storage.write_if(url, data + b"%d.%d " % (writer, number), version)

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(append, range(writers)))
    assert sorted(storage.read(url).split()) == [b"%d.%d" % (w, n) for w in range(writers) for n in range(each)]


def check_listing_by_prefix(folder):
    for path in "t/a1", "t/a2", "t/b1", "t/a3/deep", "t2/a4":
        storage.write(f"{folder}/{path}", b"12")
    assert sorted(storage.list_files(f"{folder}/t", "a")) == [storage.stat(f"{folder}/t/{n}") for n in ("a1", "a2")]
    assert sorted(entry.path for entry in storage.list_files(f"{folder}/t")) == ["a1", "a2", "b1"]
    assert list(storage.list_files(f"{folder}/none")) == []


def check_ranges(folder):
    storage.write(f"{folder}/file", b"01234")
    assert [storage.read_range(f"{folder}/file", *span) for span in ((1, 3), (3, 9), (2, 2))] == [b"12", b"34", b""]


CONTRACT = [check_ranges, check_conditional_writes, check_no_update_is_lost, check_listing_by_prefix]
