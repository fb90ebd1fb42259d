"""A picture in memory, and how it is resized."""

import dataclasses
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from facesr_jax.io import profiles
from facesr_jax.io.provenance import Provenance, with_invention
from facesr_jax.ops.colour import as_grey
from facesr_jax.ops.resizing import resample


@dataclass(frozen=True)
class Picture:
    """An upright image, with what is needed to write it back faithfully.

    Attributes:
        pixels: Floats in [0, 1]: [h, w] if grey, [h, w, 3] if colour. Not premultiplied.
        alpha: Opacity in [0, 1], if the file has any.
        bits: 16 if the file has more than 8 bits a sample, otherwise 8.
        profile: The RGB colour profile of `pixels`. Without one they are sRGB.
        frames: How many frames the file has. Only the first is read.
        dpi: Pixels per inch, across and down, if the file gives a print size.
        taken: When the photograph was taken, if the file says.
        provenance: Its caption, its credits and its other dates.
    """

    pixels: Float[np.ndarray, "h w *channels"]
    alpha: Float[np.ndarray, "h w"] | None = None
    bits: int = 8
    profile: bytes | None = None
    frames: int = 1
    dpi: tuple[float, float] | None = None
    taken: datetime | None = None
    provenance: Provenance = dataclasses.field(default_factory=Provenance)

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def shown(self) -> Float[np.ndarray, "h w *channels"]:
        """What a viewer shows, grey or in colour: in sRGB, on white."""
        return self.in_srgb().on_white().pixels

    @property
    def grey(self) -> Float[np.ndarray, "h w"]:
        """The luma of `shown`."""
        return as_grey(self.shown)

    def in_srgb(self) -> "Picture":
        """Return the picture with no profile. Colours beyond sRGB are clipped."""
        if self.profile is None:
            return self
        pixels = self.pixels
        if profile := self._other_than_srgb():
            pixels = profiles.shown_in_srgb(pixels, profile)
        return dataclasses.replace(self, pixels=pixels, profile=None)

    def on_white(self) -> "Picture":
        """Return the picture laid on a white page, with no alpha."""
        if self.alpha is None:
            return self
        pixels = premultiply(self.pixels, self.alpha) + _like(self.pixels, 1 - self.alpha)
        return dataclasses.replace(self, pixels=pixels, alpha=None)

    def marked_as_invented(self) -> "Picture":
        """Return the picture with a source type which says that a network made some of it up."""
        kind = with_invention(self.provenance.source_type)
        return dataclasses.replace(self, provenance=self.provenance._replace(source_type=kind))

    def part(self, region: tuple[slice, ...]) -> "Picture":
        """Return some rows and columns of the picture."""
        alpha = None if self.alpha is None else self.alpha[region]
        return dataclasses.replace(self, pixels=self.pixels[region], alpha=alpha)

    def resized(self, shape: tuple[int, int]) -> "Picture":
        """Return the picture at another size, by bicubic interpolation, at the same print size."""
        down, across = np.divide(shape, self.shape).tolist()
        dpi = self.dpi and (self.dpi[0] * across, self.dpi[1] * down)
        if self.alpha is None:
            return dataclasses.replace(self, pixels=resample(self.pixels, shape), dpi=dpi)
        alpha = resample(self.alpha, shape)
        pixels = unpremultiply(resample(premultiply(self.pixels, self.alpha), shape), alpha)
        return dataclasses.replace(self, pixels=pixels, alpha=alpha.clip(0, 1), dpi=dpi)

    def with_luma(self, grey: Float[np.ndarray, "H W"]) -> "Picture":
        """Return the picture at the size of `grey`, with that luma and interpolated colour."""
        resized = self.resized((grey.shape[0], grey.shape[1]))
        if self.pixels.ndim == 2 and self.alpha is None:
            return dataclasses.replace(resized, pixels=grey)
        return resized.lightened((grey - resized.grey) * self.luma_gain(resized.shape))

    def with_colour(self, rgb: Float[np.ndarray, "H W 3"]) -> "Picture":
        """Return the colour picture at the size of `rgb`, with that as what a viewer shows."""
        resized = self.resized((rgb.shape[0], rgb.shape[1]))
        return resized.lightened((rgb - resized.shown) * self.luma_gain(resized.shape)[..., None])

    def luma_gain(self, shape: tuple[int, int]) -> Float[np.ndarray, "H W"]:
        """Return what turns a change of `grey`, at this size, into a change of the colour itself.

        It falls to zero along the edge of a cut-out. The contrast there is with the white page,
        and sharpening it would leave a halo on any other background.
        """
        if self.alpha is None:
            return np.broadcast_to(np.float32(1), shape)
        padded, (height, width) = np.pad(self.alpha, 2, mode="edge"), self.shape
        step = np.zeros(self.shape, np.float32)
        for top, left in np.ndindex(5, 5):
            near = padded[top : top + height, left : left + width]
            step = np.maximum(step, abs(near - self.alpha))
        return resample((1 - step) / np.maximum(self.alpha, 0.25), shape).clip(0)

    def lightened(self, change: Float[np.ndarray, "h w *channels"]) -> "Picture":
        """Return the picture with `change` added to its luma, or its colours, in sRGB."""
        change, profile = _like(self.pixels, change), self._other_than_srgb()
        if not profile:
            return dataclasses.replace(self, pixels=self.pixels + change)
        pixels = profiles.from_srgb(profiles.to_srgb(self.pixels, profile) + change, profile)
        return dataclasses.replace(self, pixels=pixels)

    def _other_than_srgb(self) -> bytes | None:
        profile = self.profile if self.pixels.ndim == 3 else None
        matters = profile and profiles.space(profile) == "rgb" and not profiles.is_srgb(profile)
        return profile if matters else None


def premultiply(pixels: np.ndarray, alpha: Float[np.ndarray, "h w"]) -> np.ndarray:
    """Weigh colours by their opacity, so that a filter cannot bring out hidden ones."""
    return pixels * _like(pixels, alpha)


def unpremultiply(pixels: np.ndarray, alpha: Float[np.ndarray, "h w"]) -> np.ndarray:
    """Undo `premultiply`. What is fully transparent becomes white."""
    alpha = _like(pixels, alpha)
    colours = np.divide(pixels, alpha, out=np.ones_like(pixels), where=alpha > 1e-5)
    # A filter's ringing over an opacity near zero can be any size.
    return colours.clip(-0.5, 1.5, out=colours)


def _like(pixels: np.ndarray, plane: np.ndarray) -> np.ndarray:
    return plane if pixels.ndim == plane.ndim else plane[..., None]


def as_levels(picture: Picture, bits: int) -> np.ndarray:
    """Return the colours and any alpha as whole numbers, clipped."""
    planes = np.atleast_3d(picture.pixels)
    count = planes.shape[-1] + (picture.alpha is not None)
    levels = np.empty((*picture.shape, count), f"uint{bits}")
    for rows in _bands(picture):
        alpha = [] if picture.alpha is None else [picture.alpha[rows]]
        levels[rows] = np.round(np.dstack([planes[rows], *alpha]).clip(0, 1) * (2**bits - 1))
    return levels[..., 0] if count == 1 else levels


def as_image(picture: Picture) -> Image.Image:
    """Return `as_levels` with 8 bits, for Pillow."""
    mode = ("L" if picture.pixels.ndim == 2 else "RGB") + "A" * (picture.alpha is not None)
    image = Image.new(mode, picture.shape[::-1])
    for rows in _bands(picture):
        image.paste(Image.fromarray(as_levels(picture.part((rows,)), 8)), (0, rows.start))
    return image


def _bands(picture: Picture) -> list[slice]:
    """A large picture leaves no room for a whole copy."""
    return [slice(top, top + 256) for top in range(0, picture.shape[0], 256)]


def fit_to(pixels: Float[np.ndarray, "h w *channels"], shape: tuple[int, int]) -> np.ndarray:
    """Crop an image centrally to the aspect ratio of `shape`, and resize it to that."""
    if pixels.ndim == 3:
        return np.dstack([fit_to(plane, shape) for plane in np.moveaxis(pixels, -1, 0)])
    fitted = ImageOps.fit(Image.fromarray(pixels), shape[::-1], Image.Resampling.BICUBIC)
    return np.asarray(fitted).clip(0, 1)
