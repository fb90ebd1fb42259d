"""Open a video file so that FFmpeg can reach nothing else, and put its errors in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from facesr_jax.io.files import PathLike

# Playlists, and all else that names further files or addresses, are not among these.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,flv,ogg,asf,dv,mxf,rm,nut,wtv,dhav,ivf,yuv4mpegpipe"
_BARE_STREAMS = "h263,h264,hevc,vvc,mpegvideo,m4v,vc1,obu,av1,mjpeg,mpjpeg,jpeg_pipe"


def pyav(path: PathLike) -> ModuleType:
    """Return PyAV, or say that this clip needs it."""
    try:
        import av
    except ImportError:
        raise ValueError(
            f'{path} needs the video extra; run pip install ".[video]" in the checkout'
        ) from None
    return av


def damaged(path: PathLike, reason: str) -> ValueError:
    """Return the error for a clip that is not whole."""
    return ValueError(f"{path} is cut short or damaged: {reason}; replace or remove it")


def mixed(path: PathLike) -> ValueError:
    """Return the error for a file of which only some recordings could be read."""
    return ValueError(f"{path} joins recordings that are coded differently; restore each alone")


@contextmanager
def opened(path: PathLike, **options: str) -> Iterator[tuple[Any, Any]]:
    """Yield PyAV's container and its video stream."""
    av = pyav(path)
    options |= {
        "format_whitelist": f"{_CONTAINERS},{_BARE_STREAMS}",
        "protocol_whitelist": "none",
    }
    with open(path, "rb") as file:
        try:
            container = av.open(file, "r", container_options=options)
        except (av.FFmpegError, OSError):
            raise ValueError(
                f"{path} is cut short, or is no clip (playlists are not followed); "
                "replace or remove it"
            ) from None
        with container:
            cover = av.stream.Disposition.attached_pic
            videos = [x for x in container.streams.video if not x.disposition & cover]
            if not (videos and videos[0].codec_context):
                raise ValueError(f"{path} holds no video that can be decoded; convert it to MP4")
            try:
                yield container, videos[0]
            except av.error.PatchWelcomeError:
                raise ValueError(
                    f"{path} is coded in a way that cannot be decoded; convert it to MP4"
                ) from None
            except av.FFmpegError:
                raise damaged(path, "part of it cannot be decoded") from None
