"""Writing and flat graphics drawn at random, in which nothing is to be invented."""

import string

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont

_ALPHABETS = (
    "eeettaaooiinnsshhrrdlcumwfgypbvk" + " " * 6 + ",.",
    string.ascii_uppercase + " " * 4,
    string.digits * 2 + ":-/. ",
)
_PAGE_SHARE, _BLANK_SHARE = 0.55, 0.25


def lettered(random: Generator, photo: Image.Image) -> tuple[Image.Image, np.ndarray]:
    """Return a captioned photograph or a page, and where that is writing or flat, from 0 to 1."""
    is_page = random.random() < _PAGE_SHARE
    ground = _page(random, photo.width) if is_page else photo.copy()
    lines = int(random.integers(1, 12)) * (random.random() > _BLANK_SHARE) if is_page else 1
    ink = _writing(random, photo.width, lines)
    if is_page and random.random() < 0.4:  # Faint or soft print.
        ink = ink.filter(ImageFilter.GaussianBlur(random.uniform(0, 2.5)))
        ink = ImageEnhance.Brightness(ink).enhance(random.uniform(0.35, 1))
    # Writing stands out from what it is on.
    is_dark = np.asarray(ground).mean() > random.normal(110, 25)
    colour = np.clip(random.normal(20 if is_dark else 240, random.choice([5, 50]), 3), 0, 255)
    near = ink.filter(ImageFilter.BoxBlur(4)).point(lambda level: 255 * (level > 4))
    if not is_page and random.random() < 0.3:
        ground.paste((255 * int(is_dark),) * 3, ink.getbbox() or (0, 0, 1, 1))
    ground.paste(tuple(colour.astype(int).tolist()), mask=ink)
    return ground, np.maximum(np.asarray(near, np.float32) / 255, is_page)


def _page(random: Generator, side: int) -> Image.Image:
    """Return a flat or smoothly shaded ground, perhaps with boxes and rules on it."""
    tint = random.normal(0, 30, 3) * (random.random() < 0.5)
    tone = random.choice([255, 0, *random.uniform(0, 255, 3)]) + tint
    corners = tone + random.normal(0, random.choice([0, 0, 5, 15, 35]), (2, 2, 1))
    page = Image.fromarray(corners.clip(0, 255).astype(np.uint8))
    page = page.resize((side, side), Image.Resampling.BILINEAR, (0.5, 0.5, 1.5, 1.5))
    for _ in range(random.poisson(0.6)):
        left, top = random.integers(-side // 2, side, 2).tolist()
        width, height = random.choice([1, 3, side // 3, side], 2).tolist()
        colour = tuple(random.integers(0, 256, 3).tolist())
        page.paste(colour, (left, top, left + width, top + height))
    return page


def _writing(random: Generator, side: int, lines: int) -> Image.Image:
    """Return the ink of some lines, in Pillow's own typeface, stretched and slanted."""
    size = np.exp(random.uniform(np.log(12), np.log(64 if lines > 1 else 48)))
    font, alphabet = ImageFont.load_default(size), list(_ALPHABETS[random.choice(3)])
    ink, stroke = Image.new("L", (2 * side, 2 * side)), size * random.choice([0, 0, 0.02, 0.04])
    rows = random.choice(alphabet, (min(lines, int(side / size) + 1), int(2.6 * side / size)))
    text = "\n".join(map("".join, rows))
    top = side / 2 + random.uniform(-size / 2, (side - size) if lines < 3 else 0)
    left = side / 2 + random.uniform(-size, side / 4)
    spacing = size * random.uniform(0.1, 0.6)
    ImageDraw.Draw(ink).text((left, top), text, 255, font, spacing=spacing, stroke_width=stroke)
    stretch, slant = np.exp(random.normal(0, 0.15)), random.choice([0, 0, 0, 0.2])
    tilt = random.normal(0, 0.1) * (random.random() < 0.3)
    mapping = stretch, slant - tilt, side / 2, tilt, 1, side / 2
    ink = ink.transform((side, side), Image.Transform.AFFINE, mapping, Image.Resampling.BICUBIC)
    if random.random() < 0.15:  # The blocks of a camera's time stamp.
        few = ink.resize((side // 3, side // 3)).point(lambda level: 255 * (level > 90))
        return few.resize(ink.size, Image.Resampling.NEAREST)
    return ink
