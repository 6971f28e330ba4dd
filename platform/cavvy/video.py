"""Frames as an MP4 file that a browser plays, and back."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.errors import InputError


def require_video() -> Any:
    try:
        import av
    except ImportError:
        raise InputError("Video needs av. Install it with: pip install 'cavvy[render]'") from None
    return av


class VideoWriter:
    """Encodes RGB frames as they come, so that only the compressed video stays in memory."""

    def __init__(self, rate: float = 30) -> None:
        self._av, self._file = require_video(), io.BytesIO()
        self._container = self._av.open(self._file, "w", format="mp4")
        options = {"preset": "veryfast", "tune": "zerolatency", "crf": "20", "threads": "1"}
        self._stream = self._container.add_stream("libx264", max(1, round(rate)), options)
        self._stream.pix_fmt = "yuv420p"
        self._is_empty = True

    def add(self, frame: NDArray[Any]) -> None:
        if frame.ndim != 3 or frame.shape[2] != 3:
            raise ValueError(f"a frame should be height by width by 3, not {frame.shape}")
        # The codec halves the colour planes, so both sides must be even.
        even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
        if self._is_empty:
            self._stream.height, self._stream.width = even.shape[:2]
            self._is_empty = False
        picture = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(even, np.uint8), "rgb24")
        self._container.mux(self._stream.encode(picture))

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._file.getvalue()


def encode_video(frames: Iterable[NDArray[Any]], rate: float = 30) -> bytes:
    """An MP4 file of RGB frames. A side of odd length gains one pixel."""
    writer = VideoWriter(rate)
    for frame in frames:
        writer.add(frame)
    return writer.finish()


def frame_rate(video: bytes) -> float:
    with require_video().open(io.BytesIO(video), format="mp4") as container:
        return float(container.streams.video[0].average_rate or 30)


def decode_video(video: bytes) -> Iterator[NDArray[Any]]:
    """The RGB frames of an MP4 file."""
    with require_video().open(io.BytesIO(video), format="mp4") as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgb24")
