"""Where a face lies in a frame, and finding that precisely by gradient.

Eyes are [[x, y], [x, y]] in pixels from the top left corner. The first is the one that would be on
the left if the face were upright.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from facesr_jax.io.models import builtin_model
from facesr_jax.model import Model
from facesr_jax.ops.filters import gaussian_blur, normalised_band
from facesr_jax.ops.framing import EYE_DISTANCE, EYE_HEIGHT, FRAME_ASPECT, WIDTH_IN_EYE_DISTANCES
from facesr_jax.ops.resizing import resample
from facesr_jax.ops.warping import warp

Eyes = Float[np.ndarray, "2 2"]

_TEMPLATE_SHAPE = (48, 40)
_SURROUNDINGS = 72
_STEPS = 80
# A worse match than this, as with a profile, says nothing about where the eyes are.
_LEAST_MATCH = 0.35


def frame_eyes(shape: tuple[int, int]) -> Eyes:
    """Return where the eyes lie in an aligned frame of this height and width."""
    height, width = shape
    half = min(width, height / FRAME_ASPECT) * EYE_DISTANCE / 2
    return np.array(
        [[width / 2 - half, EYE_HEIGHT * height], [width / 2 + half, EYE_HEIGHT * height]]
    )


def eye_distance(eyes: Eyes) -> float:
    """Return the distance between the eyes."""
    return float(np.linalg.norm(eyes[1] - eyes[0]))


def face_width(eyes: Eyes) -> float:
    """Return about how many pixels the face is across."""
    return WIDTH_IN_EYE_DISTANCES * eye_distance(eyes)


def face_middle(eyes: Eyes) -> np.ndarray:
    """Return the (x, y) halfway between brow and chin, however the face is turned."""
    across, down = eyes[1] - eyes[0]
    return eyes.mean(axis=0) + 0.4 * np.array([-down, across])


def quarter_turns(eyes: Eyes) -> int:
    """Return how often `np.rot90` has to turn a picture to bring this face most nearly upright."""
    across, down = eyes[1] - eyes[0]
    return round(np.arctan2(down, across) / (np.pi / 2)) % 4


def check_eyes(eyes: Eyes, shape: tuple[int, int], where: str) -> Eyes:
    """Return given eyes with the picture's left one first, refusing impossible ones."""
    eyes = np.asarray(eyes, float).reshape(2, 2)
    if not ((eyes >= 0) & (eyes <= shape[::-1])).all():
        size = f"{shape[1]} wide and {shape[0]} high"
        raise ValueError(
            f"{where}: the eyes lie outside the picture, which is {size}; correct them"
        )
    if eye_distance(eyes) < 2:
        raise ValueError(f"{where}: the eyes are under 2 pixels apart; give them in pixels")
    return eyes[np.argsort(eyes[:, 0], kind="stable")]


def cut(image: np.ndarray, corner: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the pixels from the whole-numbered (x, y) `corner` on, repeating the edges."""
    rows = (corner[1] + np.arange(shape[0])).clip(0, image.shape[0] - 1)
    columns = (corner[0] + np.arange(shape[1])).clip(0, image.shape[1] - 1)
    return image[np.ix_(rows, columns)]


def corners_of(region: tuple[slice, ...]) -> np.ndarray:
    """Return some rows and columns as [[left, top], [right, bottom]]."""
    return np.array([[part.start, part.stop] for part in region[::-1]]).T


def region_of(box: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and the columns between two (x, y) corners."""
    (left, top), (right, bottom) = np.round(box).astype(int)
    return slice(top, bottom), slice(left, right)


def aligned_face(
    image: np.ndarray, eyes: Eyes, shape: tuple[int, int], target: Eyes | None = None
) -> np.ndarray:
    """Return a grey or RGB face with its eyes at `target` in a frame, or at the usual place."""
    target = frame_eyes(shape) if target is None else target
    # Resizing first antialiases, and gives the warp the same array size for every face.
    side = 2 * max(shape) + 8
    near, moved = _surroundings(image, eyes, side, eye_distance(target))
    planes = [warp(plane, moved, target, shape) for plane in np.atleast_3d(near).transpose(2, 0, 1)]
    return np.dstack(planes).reshape(*shape, *image.shape[2:])


def refine_eyes(grey: np.ndarray, eyes: Eyes, template: np.ndarray | None = None) -> Eyes:
    """Move rough eye positions to where the face best matches a template.

    The template is an aligned face, by default the mean face of the built-in model.
    """
    refined, match = _register(grey, eyes, template)
    return refined if match >= _LEAST_MATCH else eyes


def locate_eyes(face: np.ndarray) -> Eyes:
    """Return the eyes in an upright face crop of unknown framing, such as a model's mean face."""
    usual = frame_eyes((face.shape[0], face.shape[1]))
    middle = usual.mean(axis=0)
    starts = [
        middle + zoom * (usual - middle) + [0, rise * face.shape[0]]
        for zoom in (1, 1.3, 1.7)
        for rise in (0, -0.1)
    ]
    return max((_register(face, start, None) for start in starts), key=lambda found: found[1])[0]


def input_frame(model: Model) -> tuple[tuple[int, int], Eyes]:
    """Return the height and width of a fitted model's input, and where the eyes lie in it."""
    *frames, height, width = model.input_shape or ()
    if frames:
        raise ValueError("this model takes several frames, and a photograph is one; use another")
    return (height, width), locate_eyes(np.asarray(model.mean_face)) / model.degradation.scale


def _surroundings(
    grey: np.ndarray, eyes: Eyes, side: int, distance: float
) -> tuple[np.ndarray, Eyes]:
    """Return a square about the eyes, resized so they are `distance` apart, and the eyes in it."""
    span = max(round(side * eye_distance(eyes) / distance), 2)
    corner = np.round(eyes.mean(axis=0) - span / 2).astype(int)
    # Thinning first bounds the memory for a face that fills a large photograph.
    thin = max(span // (8 * side), 1)
    span, corner = span // thin, corner // thin
    near = cut(grey[thin // 2 :: thin, thin // 2 :: thin], corner, (span, span))
    return resample(near, (side, side)), (eyes / thin - corner) * side / span


def _register(grey: np.ndarray, eyes: Eyes, template: np.ndarray | None) -> tuple[Eyes, float]:
    face = np.asarray(builtin_model().mean_face if template is None else template)
    distance = eye_distance(frame_eyes(_TEMPLATE_SHAPE))
    near, start = _surroundings(grey, eyes, _SURROUNDINGS, distance)
    zoom = eye_distance(start) / eye_distance(eyes)
    moved, match = _climb(near, start, resample(face, _TEMPLATE_SHAPE), max(zoom, 1.0))
    return eyes + (np.asarray(moved) - start) / zoom, float(match)


@jax.jit
def _climb(image: Array, start: Array, template: Array, pixel: Array) -> tuple[Array, Array]:
    """Maximise the correlation of the warped face with the template, from coarse to fine."""
    target = jnp.asarray(frame_eyes(_TEMPLATE_SHAPE))
    rows, columns = np.indices(_TEMPLATE_SHAPE) + 0.5
    inside = np.exp(-(((columns - 20) / 11) ** 4) - ((rows - 27) / 14) ** 4)

    def pattern(face: Array, blur: Array) -> Array:
        band = normalised_band(gaussian_blur(face, blur), cutoff=4.0, floor=0.03)[0] * inside
        return band * jax.lax.rsqrt(jnp.sum(band**2) + 1e-6)

    def eyes(motion: Array) -> Array:
        return start + motion[0] + jnp.array([[-0.4], [0.4]]) * motion[1]

    def match(motion: Array, blur: Array) -> Array:
        seen = pattern(warp(image, eyes(motion), target, _TEMPLATE_SHAPE), blur)
        # The template is blurred as far as the face's own pixels are coarse.
        return jnp.sum(seen * pattern(template, jnp.hypot(blur, 0.35 * (pixel - 1))))

    optimiser = optax.adam(optax.linear_schedule(0.3, 0.02, _STEPS), b1=0.6)

    def step(state: tuple[Array, Any], blur: Array) -> tuple[tuple[Array, Any], None]:
        motion, moments = state
        slope = jax.grad(lambda m: 0.0005 * jnp.sum(m**2) - match(m, blur))(motion)
        change, moments = optimiser.update(slope, moments)
        return (motion + jnp.asarray(change), moments), None

    still, blurs = jnp.zeros((2, 2)), jnp.linspace(1.5, 0.4, _STEPS)
    motion = jax.lax.scan(step, (still, optimiser.init(still)), blurs)[0][0]
    return eyes(motion), match(motion, blurs[-1])
