"""How a clip codes its colours, so that the result can be coded alike."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

# Code points of ITU-T H.273, and FFmpeg's ranges.
_RGB, _BT709, _UNSPECIFIED, _BT601 = 0, 1, 2, 6
_SRGB_CURVE = 13
_LIMITED, _FULL = 1, 2
_LEAST_HD_ROWS = 720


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
    def of(frame: Any) -> "Colours":
        """Return a frame's coding. What it leaves open is settled as players do, by its size."""
        is_deep = max(part.bits for part in frame.format.components) > 8
        if _is_rgb(frame):
            primaries, curve = int(frame.color_primaries), int(frame.color_trc)
            if curve == _UNSPECIFIED:
                primaries, curve = _BT709, _SRGB_CURVE
            return Colours(_BT601, _LIMITED, primaries, curve, is_deep)
        usual = _BT709 if frame.height >= _LEAST_HD_ROWS else _BT601
        matrix = usual if frame.colorspace in (_RGB, _UNSPECIFIED) else int(frame.colorspace)
        is_full = frame.color_range == _FULL or frame.format.name.startswith(("yuvj", "gray"))
        return Colours(
            matrix, _FULL if is_full else _LIMITED, frame.color_primaries, frame.color_trc, is_deep
        )

    def as_rgb(self, frame: Any, size: tuple[int, int]) -> Float[np.ndarray, "h w 3"]:
        """Return a frame's pixels at a width and height, with any transparent ones on white."""
        if frame.format.name in ("yuv420p", "yuvj420p"):
            frame = _with_repeated_chroma(frame)
        if not _is_rgb(frame):
            frame.colorspace, frame.color_range = self.matrix, self.range
        layout, white = ("rgba64le", 65535) if self.is_deep else ("rgba", 255)
        rgba = _converted(frame, layout, _FULL, size).to_ndarray() / np.float32(white)
        return 1 + (rgba[..., :3] - 1) * rgba[..., 3:]

    def as_frame(self, levels: np.ndarray, layout: str) -> Any:
        """Return RGB of 8 or 16 bits as a frame in a pixel format, with this coding."""
        import av

        frame = av.VideoFrame.from_ndarray(levels, "rgb48le" if self.is_deep else "rgb24")
        frame.colorspace, frame.color_range = self.matrix, _FULL
        size, is_yuv = (frame.width, frame.height), layout.startswith("yuv")
        frame = _converted(frame, layout, self.range if is_yuv else _FULL, size)
        self.label(frame, layout)
        return frame

    def label(self, target: Any, layout: str) -> None:
        """Mark a frame or an encoder of some pixel format as having this coding."""
        coding = (self.matrix, self.range) if layout.startswith("yuv") else (_RGB, _FULL)
        target.colorspace, target.color_range = coding
        target.color_primaries, target.color_trc = self.primaries, self.curve


def _is_rgb(frame: Any) -> bool:
    return frame.format.is_rgb or frame.format.has_palette


def _with_repeated_chroma(frame: Any) -> Any:
    """The network has learned to enlarge repeated chroma, and does it better than a filter."""
    import av

    luma, *chroma = (
        np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
        for plane in frame.planes
    )
    whole = [x.repeat(2, 0).repeat(2, 1)[: frame.height, : frame.width] for x in chroma]
    return av.VideoFrame.from_ndarray(np.stack([luma, *whole]), "yuv444p")


def _converted(frame: Any, layout: str, levels: int, size: tuple[int, int]) -> Any:
    from av.video.reformatter import Interpolation as Flag

    flags = Flag.BICUBIC | Flag.ACCURATE_RND | Flag.FULL_CHR_H_INT | Flag.FULL_CHR_H_INP
    return frame.reformat(*size, layout, interpolation=flags, dst_color_range=levels)
