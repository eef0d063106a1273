"""The frame reader."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxer.runner import frames

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 255), st.integers(0, 2**32 - 1), st.binary(max_size=64))),
    st.integers(1, 99),
)
def test_frames_survive_any_split(sent, step):
    data, decoder = b"".join(frames.encode(*frame) for frame in sent), frames.Decoder(64)
    assert [frame for at in range(0, len(data), step) for frame in decoder.feed(data[at : at + step])] == sent


@seeded
@given(st.lists(st.binary(max_size=200)))
def test_noise_is_refused_or_bounded(pieces):
    decoder = frames.Decoder(64)
    try:
        for piece in pieces:
            assert all(len(body) <= 64 for _, _, body in decoder.feed(piece))
            assert len(decoder._buffer) < 64 + frames.HEADER.size
    except frames.ProtocolError:
        pass


def test_an_oversized_frame_is_refused_from_its_header_alone():
    with pytest.raises(frames.ProtocolError):
        frames.Decoder(64).feed(frames.HEADER.pack(frames.STDOUT, 1, 65))
