"""Our ZIP layout and gathered writes, against the standard library."""

import io
import os
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from widemargin.runtime import files
from widemargin.storage import zipped


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text("abc.", min_size=1), st.lists(st.binary(), max_size=4), max_size=3))
def test_zipfile_reads_what_we_lay_out(members):
    pieces = zipped.zipped({name: list(map(memoryview, own)) for name, own in members.items()})
    with zipfile.ZipFile(io.BytesIO(b"".join(pieces))) as archive:
        found = {name: archive.read(name) for name in archive.namelist()}
    assert found == {name: b"".join(own) for name, own in members.items()}


def test_large_pieces_are_read_in_parts(monkeypatch):
    monkeypatch.setattr(zipped, "_BYTES_PER_TASK", 1000)
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape) for shape in (3, (900, 7), 0, 125, 126, 5)]
    content, stream = b"".join(arrays), io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("member", content)
        member = archive.getinfo("member")
    assert zlib.crc32(content) == member.CRC
    zipped.read_member(stream, member, found := list(map(np.empty_like, arrays)))
    for each, expected in zip(found, arrays, strict=True):
        assert_array_equal(each, expected)
    stream.getbuffer()[20_000] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        zipped.read_member(stream, member, found)
    stream.truncate(20_000)
    with pytest.raises(ValueError, match="ends early"):
        zipped.read_member(stream, member, found)


@pytest.mark.parametrize("system", ["as it is", "plain", "writes little"])
def test_pieces_are_written_whole(system, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_UNSENT_BYTES", 1001)
    if system == "plain":
        for name in "writev", "posix_fallocate", "posix_fadvise":
            monkeypatch.delattr(os, name, raising=False)
    elif system == "writes little":

        def writev(descriptor, batch):
            return os.write(descriptor, b"".join(batch)[:333])

        monkeypatch.setattr(os, "writev", writev, raising=False)
    pieces = [np.arange(length % 7 * 40.0).reshape(-1, 4) for length in range(150)]
    pieces += [np.array(["text"] * 200), *[np.empty((0, 3))] * 70, memoryview(b"end")]
    files.write_pieces(tmp_path / "out", pieces)
    assert (tmp_path / "out").read_bytes() == b"".join(pieces)
