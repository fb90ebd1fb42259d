"""How a clip codes its colours, so that the result can be coded alike."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from facesr_jax.io.files import PathLike

# Code points of ITU-T H.273, and FFmpeg's ranges.
_RGB, _BT709, _UNSPECIFIED, _RESERVED, _BT601, _YCGCO = 0, 1, 2, 3, 6, 8
_LINEAR_MATRICES = (_BT709, 4, 5, _BT601, 7, _YCGCO, 9)
_SRGB_CURVE = 13
_LIMITED, _FULL = 1, 2
# Players take an untagged picture for HD if it is wider or taller than any of SD.
_LEAST_HD_COLUMNS, _MOST_SD_ROWS = 1280, 576
_FROM_YCGCO = np.array([[1, 1, 1], [-1, 1, -1], [1, 0, -1]], np.float32)


class Colours(NamedTuple):
    """A clip's matrix, range, primaries and tone curve, and whether it has more than 8 bits.

    Frames are enlarged in their own primaries and curve, so HDR stays HDR.
    """

    matrix: int
    range: int
    primaries: int
    curve: int
    is_deep: bool

    @staticmethod
    def of(frame: Any, path: PathLike) -> "Colours":
        """Return a frame's coding, with a matrix that every player knows."""
        primaries, curve = int(frame.color_primaries), int(frame.color_trc)
        if _is_rgb(frame):
            stated = {} if curve == _UNSPECIFIED else {"primaries": primaries, "curve": curve}
            return SRGB._replace(is_deep=_is_deep(frame), **stated)
        matrix = _BT709 if (matrix := _matrix(frame, path)) == _YCGCO else matrix
        return Colours(matrix, _range(frame), primaries, curve, _is_deep(frame))

    def as_frame(self, levels: np.ndarray, layout: str) -> Any:
        """Return RGB of 8 or 16 bits as a frame in a pixel format, with this coding."""
        import av

        frame = av.VideoFrame.from_ndarray(levels, "rgb48le" if self.is_deep else "rgb24")
        frame.colorspace, frame.color_range = self.matrix, _FULL
        frame = _converted(frame, layout, self.range if layout.startswith("yuv") else _FULL)
        self.label(frame, layout)
        return frame

    def label(self, target: Any, layout: str) -> None:
        """Mark a frame or an encoder of some pixel format as having this coding."""
        coding = (self.matrix, self.range) if layout.startswith("yuv") else (_RGB, _FULL)
        target.colorspace, target.color_range = coding
        target.color_primaries, target.color_trc = self.primaries, self.curve


SRGB = Colours(_BT601, _LIMITED, _BT709, _SRGB_CURVE, is_deep=False)


def as_rgb(frame: Any, path: PathLike) -> Float[np.ndarray, "h w 3"]:
    """Return a frame's pixels, with any transparent ones on white."""
    if not _is_rgb(frame):
        matrix, span = _matrix(frame, path), _range(frame)
        frame = _with_repeated_chroma(frame)
        frame.colorspace, frame.color_range = matrix, span
    if not _is_rgb(frame) and frame.colorspace == _YCGCO:
        rgba = _from_ycgco(frame)
    else:
        layout, white = ("rgba64le", 65535) if _is_deep(frame) else ("rgba", 255)
        rgba = _converted(frame, layout, _FULL).to_ndarray() / np.float32(white)
    return 1 + (rgba[..., :3] - 1) * rgba[..., 3:]


def _is_rgb(frame: Any) -> bool:
    return frame.format.is_rgb or frame.format.has_palette


def _is_deep(frame: Any) -> bool:
    return max(part.bits for part in frame.format.components) > 8


def _range(frame: Any) -> int:
    is_full = frame.color_range == _FULL or frame.format.name.startswith(("yuvj", "gray"))
    return _FULL if is_full else _LIMITED


def _matrix(frame: Any, path: PathLike) -> int:
    if frame.colorspace in (_RGB, _UNSPECIFIED, _RESERVED):
        is_hd = frame.width >= _LEAST_HD_COLUMNS or frame.height > _MOST_SD_ROWS
        return _BT709 if is_hd else _BT601
    if frame.colorspace not in _LINEAR_MATRICES:
        raise ValueError(
            f"{path} codes its colours by a matrix that cannot be read (number "
            f"{frame.colorspace:d} of H.273); convert it to BT.709 or BT.2020"
        )
    return int(frame.colorspace)


def _planes(frame: Any, dtype: str) -> list[np.ndarray]:
    return [
        np.frombuffer(x, np.uint8).reshape(-1, x.line_size).view(dtype)[: x.height, : x.width]
        for x in frame.planes
    ]


def _from_ycgco(frame: Any) -> Float[np.ndarray, "h w 4"]:
    """FFmpeg's scaler lacks this matrix, so it only unpacks the planes."""
    frame.colorspace, is_full = _BT601, frame.color_range == _FULL
    *levels, alpha = _planes(_converted(frame, "yuva444p16le", frame.color_range), "<u2")
    black, spans = (0, [255, 255, 255]) if is_full else (16, [219, 224, 224])
    values = (np.dstack(levels) / 256 - [black, 128, 128]) / spans
    return np.dstack([values @ _FROM_YCGCO, alpha / 65280]).clip(0, 1).astype(np.float32)


def _with_repeated_chroma(frame: Any) -> Any:
    """The network has learned to enlarge repeated chroma, and does it better than a filter."""
    import av

    if frame.format.name not in ("yuv420p", "yuvj420p"):
        return frame
    luma, *chroma = _planes(frame, "u1")
    whole = [x.repeat(2, 0).repeat(2, 1)[: frame.height, : frame.width] for x in chroma]
    return av.VideoFrame.from_ndarray(np.stack([luma, *whole]), "yuv444p")


def _converted(frame: Any, layout: str, levels: int) -> Any:
    from av.video.reformatter import Interpolation as Flag

    flags = Flag.BICUBIC | Flag.ACCURATE_RND | Flag.FULL_CHR_H_INT | Flag.FULL_CHR_H_INP
    return frame.reformat(format=layout, interpolation=flags, dst_color_range=levels)
