"""What lenses, sensors, resizers and codecs do to a picture, drawn at random.

The codecs are the real ones, so this runs on the host, and needs the video extra.
"""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from facesr_jax.ops.resizing import cubic, resample

SCALE = 4
_Kernel = Image.Resampling
_KERNEL_SHARES = {
    _Kernel.BICUBIC: 0.33,
    _Kernel.BOX: 0.31,
    _Kernel.LANCZOS: 0.12,
    _Kernel.BILINEAR: 0.06,
    _Kernel.HAMMING: 0.03,
    _Kernel.NEAREST: 0.08,
    None: 0.07,  # bilinear with no antialiasing
}
_MOST_SHAKE = 7


def still(random: Generator, truth: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return a square RGB picture at a quarter of its size, damaged, and that enlarged again."""
    seen, kernel = _through_lens(random, truth), _kernel(random)
    if random.random() < 0.07:
        side = round(truth.width * random.uniform(0.3, 0.8))
        seen = seen.resize((side, side), _Kernel.BICUBIC)
    low = _reduced(seen, truth.width // SCALE, kernel)
    if random.random() < 0.04:
        low = _interlaced(random, seen, low, kernel)
    low = _Sensor(random, truth, share=0.52, most=18).record(random, low)
    if (chance := random.random()) < (0.22 if seen is truth else 0.02):
        low = _enlarged_before(random, low)
    elif chance > 0.97:
        low = low.filter(ImageFilter.UnsharpMask(1, int(random.integers(30, 120)), 0))
    if (chance := random.random()) < 0.39:
        low = _saved(random, low, "JPEG")
    if chance < 0.05:
        low = _saved(random, low, "JPEG", int(random.integers(8)) * (random.random() < 0.5))
    elif 0.39 <= chance < 0.45:
        low = _saved(random, low, "WEBP")
    is_frame = 0.45 <= chance < 0.50
    pixels = through_h264([low], random.uniform(14, 32))[0] if is_frame else np.asarray(low)
    return pixels, resample(pixels, truth.size)


def undamaged(random: Generator, truth: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return what `still` does, from a perfect lens and sensor and with no codec."""
    pixels = np.asarray(_reduced(truth, truth.width // SCALE, _kernel(random)))
    return pixels, resample(pixels, truth.size)


def burst(random: Generator, truth: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return one frame, and a mean of it and its neighbours such as `ops.merging` makes.

    The neighbours are moved back imperfectly, and count less or not at all in some places.
    """
    side, count, reach = truth.width, int(random.triangular(2, 16, 30)), _MOST_SHAKE
    seen = _through_lens(random, truth) if random.random() < 0.2 else truth
    wide = widened(seen, reach, reach)
    shake = random.choice([0, 1, reach], p=[0.12, 0.25, 0.63])
    moves = random.integers(-shake, shake + 1, (count, 2))
    moves[count // 2] = 0
    kernel = _Kernel.BOX if random.random() < 0.5 else _kernel(random)
    sensor = _Sensor(random, truth, share=0.9, most=13)
    views = (wide[reach + y :, reach + x :][:side, :side] for y, x in moves)
    frames = [
        sensor.record(random, _reduced(Image.fromarray(view), side // SCALE, kernel))
        for view in views
    ]
    if (chance := random.random()) < 0.3:
        lows = through_h264(frames, random.triangular(14, 20, 30))
    else:
        quality = int(random.integers(50, 96))
        lows = [np.asarray(_coded(x, "JPEG", quality) if chance < 0.37 else x) for x in frames]

    errors = random.normal(0, random.triangular(0.05, 0.15, 0.8), moves.shape)
    errors[count // 2] = 0
    trust = random.normal(2.5, 1.5) + _smooth_field(random, side, random.uniform(0, 5))
    total, weights = np.zeros((3, side, side)), np.zeros((side, side))
    for number, (low, move) in enumerate(zip(lows, moves + errors, strict=True)):
        (down, in_rows), (across, in_columns) = (_enlarger(side, offset) for offset in move)
        doubt = np.exp(-trust - _smooth_field(random, side, 1.5))
        weight = np.outer(in_rows, in_columns) / (1 + doubt)
        weight = np.float32(1) if number == count // 2 else weight
        total += weight * (down @ np.moveaxis(low, -1, 0).astype(np.float32, order="C") @ across.T)
        weights += weight
    return lows[count // 2], np.moveaxis(total / weights, 0, -1)


def widened(image: Image.Image, before: int, after: int) -> np.ndarray:
    """Return an RGB picture with so many mirrored pixels before and after it, on both axes."""
    return np.pad(np.asarray(image), [(before, after)] * 2 + [(0, 0)], mode="reflect")


class _Sensor:
    """Noise of one strength and grain. That of a grey picture is mostly grey too."""

    def __init__(self, random: Generator, truth: Image.Image, share: float, most: float) -> None:
        is_grey = not np.ptp(np.asarray(truth)[::8, ::8], axis=-1).any()
        self.level = (random.random() < share) * most * random.random() ** 1.3
        self.level *= 1.6 if random.random() < 0.06 else 1
        self.planes = 1 if random.random() < (0.9 if is_grey else 0.15) else 3
        self.grows_with_light, self.is_clumped = random.random(2) < (0.2, 0.12)

    def record(self, random: Generator, low: Image.Image) -> Image.Image:
        pixels = np.asarray(low, np.float32)
        noise = random.normal(0, self.level, (low.height + 1, low.width + 1, self.planes))
        clumps = (noise[1:, 1:] + noise[1:, :-1] + noise[:-1, 1:] + 2 * noise[:-1, :-1]) / 3
        noise = clumps if self.is_clumped else noise[1:, 1:]
        noise = noise * np.sqrt(pixels / 160 + 0.1) if self.grows_with_light else noise
        return Image.fromarray((pixels + noise).round().clip(0, 255).astype(np.uint8))


def _through_lens(random: Generator, truth: Image.Image) -> Image.Image:
    if (chance := random.random()) < 0.46:
        return truth
    if chance < 0.86:
        return truth.filter(ImageFilter.GaussianBlur(random.uniform(0.7, 5.2)))
    reach = 12
    down, across = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    if chance < 0.92:
        spread = (random.uniform(2, 9) - np.hypot(down, across)).clip(0, 1)
    else:
        angle = random.choice([0, np.pi / 2, random.uniform(0, np.pi)], p=[0.25, 0.1, 0.65])
        turned = (across + 1j * down) * np.exp(-1j * angle)
        spread = (random.uniform(2, 10) - abs(turned.real)).clip(0, 1)
        spread *= (1 - abs(turned.imag)).clip(0, 1)
    wide = widened(truth, reach, reach)
    gains = np.fft.rfft2(spread / spread.sum(), wide.shape[:2])[..., None]
    made = np.fft.irfft2(np.fft.rfft2(wide, axes=(0, 1)) * gains, axes=(0, 1))
    return Image.fromarray(made[2 * reach :, 2 * reach :].round().clip(0, 255).astype(np.uint8))


def _kernel(random: Generator) -> _Kernel | None:
    return list(_KERNEL_SHARES)[random.choice(len(_KERNEL_SHARES), p=[*_KERNEL_SHARES.values()])]


def _reduced(image: Image.Image, side: int, kernel: _Kernel | None) -> Image.Image:
    if kernel is not None:
        return image.resize((side, side), kernel)
    step = image.width / side
    sampling = (step, 0, 0, 0, step, 0)
    return image.transform((side, side), Image.Transform.AFFINE, sampling, _Kernel.BILINEAR)


def _interlaced(
    random: Generator, seen: Image.Image, low: Image.Image, kernel: _Kernel | None
) -> Image.Image:
    """Weave two fields, taken just before and just after the truth's moment."""
    woven, move = np.array(low), int(random.integers(1, 6)) * random.choice([-1, 1])
    for field, offset in enumerate((move, -move)):
        moved = np.asarray(seen)[:, (np.arange(seen.width) + offset).clip(0, seen.width - 1)]
        woven[field::2] = np.asarray(_reduced(Image.fromarray(moved), low.width, kernel))[field::2]
    return Image.fromarray(woven)


def _enlarged_before(random: Generator, low: Image.Image) -> Image.Image:
    """Lose some resolution, perhaps as a JPEG, and get the pixels back smoothly or as blocks."""
    side = round(low.width / random.triangular(1.1, 2, 4.5))
    kernel = (_Kernel.NEAREST, _Kernel.BILINEAR, _Kernel.BICUBIC)[min(int(random.integers(4)), 2)]
    first = _Kernel.BOX if random.random() < 0.5 else _Kernel.BICUBIC
    small = low.resize((side, side), first)
    small = _saved(random, small, "JPEG") if random.random() < 0.4 else small
    return small.resize(low.size, kernel)


def _saved(random: Generator, low: Image.Image, kind: str, offset: int = 0) -> Image.Image:
    """Compress, with the blocks `offset` pixels off the corner, as they are after a crop."""
    offset = offset or int(random.integers(1, 16)) * (random.random() < 0.35)
    wide = Image.fromarray(widened(low, offset, 0))
    quality = round(random.triangular(22, 72, 99))
    made = _coded(wide, kind, quality, "4:4:4" if random.random() < 0.12 else "4:2:0")
    return made.crop((offset, offset, *wide.size))


def _coded(image: Image.Image, kind: str, quality: int, chroma: str = "4:2:0") -> Image.Image:
    file = io.BytesIO()
    image.save(file, kind, quality=quality, subsampling=chroma)
    return Image.open(file).convert("RGB")


def through_h264(frames: list[Image.Image], rate_factor: float) -> list[np.ndarray]:
    """Return frames as they come back from H.264."""
    import av

    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.width, encoder.height, encoder.pix_fmt = *frames[0].size, "yuv420p"
    encoder.options, encoder.framerate = {"crf": f"{rate_factor:.1f}", "preset": "faster"}, 25
    # Otherwise its AVX-512 code gives frames this small another result from call to call.
    encoder.options["x264-params"] = "cpu-independent=1"
    encoder.thread_count = decoder.thread_count = 1
    pictures = [*map(av.VideoFrame.from_image, frames), None]
    packets = [*(packet for picture in pictures for packet in encoder.encode(picture)), None]
    return [x.to_ndarray(format="rgb24") for packet in packets for x in decoder.decode(packet)]


def _enlarger(side: int, move: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the bicubic matrix that undoes a move, and which of its rows the frame covers."""
    places = np.arange(side) + 0.5 - move
    taps = cubic(places.clip(0.5, side - 0.5)[:, None] / SCALE - np.arange(side // SCALE) - 0.5)
    matrix = (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)
    return matrix, (places > 0) & (places < side)


def _smooth_field(random: Generator, side: int, size: float) -> np.ndarray:
    knots = int(random.integers(2, 9))
    values = Image.fromarray(random.normal(0, size, (knots, knots)).astype(np.float32))
    return np.asarray(values.resize((side, side), _Kernel.BILINEAR))
