"""What a stage learned, as any pytree, in a form that `jit` and `grad` take."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Arrays = Any
"""Any pytree: usually a dict of arrays, but an Equinox or a Flax network too."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Constant:
    """A leaf that is no array, such as an activation function, held as part of the structure."""

    value: Any


def frozen(arrays: Arrays) -> Arrays:
    """Return a pytree whose only leaves are JAX arrays."""

    def leaf(path: tuple[Any, ...], value: Any) -> Any:
        # A number inside a network is one of its options. In plain containers it was learned.
        in_object = any(isinstance(key, jax.tree_util.GetAttrKey) for key in path)
        is_array = isinstance(value, jax.Array | np.ndarray | np.generic)
        is_learned = is_array or (isinstance(value, float) and not in_object)
        return jnp.asarray(value) if is_learned else _Constant(value)

    return jax.tree.map_with_path(leaf, arrays)


def thawed(arrays: Arrays) -> Arrays:
    """Undo `frozen`."""

    def is_constant(node: Any) -> bool:
        return isinstance(node, _Constant)

    return jax.tree.map(lambda x: x.value if is_constant(x) else x, arrays, is_leaf=is_constant)


def named_leaves(arrays: Arrays) -> dict[str, Any]:
    """Return each array by its path, such as `basis` or `layers/0/weight`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "array": leaf
        for path, leaf in jax.tree.leaves_with_path(arrays)
    }


def is_float(leaf: Any) -> bool:
    """Return whether a leaf can have a gradient."""
    return jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)


def in_precision(tree: Any, dtype: Any) -> Any:
    """Return a pytree with all of its floats in one type."""
    return jax.tree.map(lambda x: jnp.asarray(x, dtype) if is_float(x) else x, tree)
