"""Work that stages do ahead of a call, and the check that it still matches their arrays."""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from facesr_jax.ops.operators import Operator
from facesr_jax.stages import Arrays, Stage, frozen, thawed

_FOLDS = 12


class Prepared(NamedTuple):
    """Each stage's faster arrays, or None, and a checksum of all that they were made from."""

    arrays: tuple[Arrays | None, ...]
    checksum: Float[Array, " 3"]

    @staticmethod
    @jax.jit
    def of(operator: Operator, stages: tuple[Stage, ...], arrays: tuple[Arrays, ...]) -> "Prepared":
        """Ask each stage to prepare."""
        pairs = zip(stages, thawed(arrays), strict=True)
        ready = frozen(tuple(stage.prepare(own, operator) for stage, own in pairs))
        return Prepared(ready, _checksum(_sources(ready, operator, stages, arrays)))

    def in_place_of(self, arrays: tuple[Arrays, ...]) -> tuple[Arrays, ...]:
        """Return what each stage is to run on."""
        return tuple(own if x is None else x for own, x in zip(arrays, self.arrays, strict=True))

    def is_made_from(self, operator: Operator, stages: Any, arrays: Any) -> Array | bool:
        """Return whether those leaves are unchanged, and none of them is being differentiated."""
        sources = _sources(self.arrays, operator, stages, arrays)
        return not sources or _matches(self.checksum, sources)


def _sources(ready: Any, operator: Operator, stages: Any, arrays: Any) -> list[Array]:
    each = zip(ready, stages, arrays, strict=True)
    return jax.tree.leaves([(operator, stage, own) for x, stage, own in each if x is not None])


@jax.jit
def _matches(checksum: Array, sources: list[Array]) -> Array:
    return (_checksum(sources) == checksum).all()


@jax.custom_jvp
def _checksum(leaves: list[Array]) -> Float[Array, " 3"]:
    total = jnp.uint32(0)
    for leaf in leaves:
        flat = jnp.ravel(_in_words(leaf))
        # Folding is one fused pass, and ten times as fast as a sum over the whole leaf.
        length = len(flat) // _FOLDS
        folds = [flat[n * length : (n + 1) * length] for n in range(_FOLDS if length else 0)]
        for parts in filter(None, (folds, [flat[_FOLDS * length :]])):
            some = reduce(_mixed, (part.view(jnp.uint32) for part in parts), jnp.uint32(0))
            # Odd weights make a change to any one entry change the sum.
            weights = 2 * jnp.arange(len(some), dtype=jnp.uint32) + 1
            total = _mixed(total, jnp.sum(some * weights, dtype=jnp.uint32))
    # It is held in floats, as all of a model is. The 1 shows any scaling of the checksum itself.
    return jnp.array([total >> 16, total & 0xFFFF, 1], jnp.float32)


def _in_words(leaf: Array) -> Array:
    """Return a leaf of any type with at least 32 bits to an entry."""
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return leaf if leaf.dtype.itemsize >= 4 else leaf.astype(jnp.float32)


def _mixed(earlier: Array, bits: Array) -> Array:
    return 31 * earlier + (bits ^ (bits >> 16))


# Nothing matches under differentiation, so that gradients reach the stages' own arrays.
_checksum.defjvp(lambda *_: (jnp.full(3, jnp.nan, jnp.float32), jnp.zeros(3, jnp.float32)))
