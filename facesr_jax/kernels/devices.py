"""Spread a batch over this host's devices."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec("faces")


def _mesh(devices: int) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:devices]), ("faces",))


def _dividing(count: int) -> int:
    return max(n for n in range(1, jax.local_device_count() + 1) if count % n == 0)


def replicate(tree: Any, batch_size: int = 0) -> Any:
    """Copy a model to the local devices once, rather than with each batch.

    With `batch_size`, those are the devices that `mean_value_and_grad` uses for such batches.
    """
    devices = _dividing(batch_size)
    return tree if devices == 1 else jax.device_put(tree, NamedSharding(_mesh(devices), _WHOLE))


def across_devices(function: Callable[[Any, Any], Any], model: Any, batch: Any) -> Any:
    """Return `function(model, batch)` as NumPy arrays, each local device taking a share.

    `batch` and the result are arrays, or pytrees of them, with faces on the first axis. Pass the
    same function each time: compiled code is kept for it.
    """
    return shared_out(_jitted(function), model, batch)


def shared_out(function: Callable[..., Any], shared: Any, batch: Any, *static: Any) -> Any:
    """Return `across_devices` for a function that is jitted, and so share its compiled code."""
    count, devices = len(jax.tree.leaves(batch)[0]), jax.local_device_count()
    rows = np.arange(count + -count % devices).clip(max=count - 1)
    batch = jax.tree.map(lambda x: np.asarray(x)[rows], batch)
    if devices == 1:
        results = function(shared, batch, *static)
    else:
        results = _split_as(function, _mesh(devices), _SPLIT, static)(shared, batch)
    return jax.tree.map(lambda x: np.asarray(x)[:count], results)


_jitted = cache(jax.jit)


def keeping_sharding(
    function: Callable[..., Any], shared: Any, batch: jax.Array, lead: int, *static: Any
) -> Any:
    """Return `function(shared, batch, *static)`, split as the batch's `lead` first axes are."""
    sharding = jax.typeof(batch).sharding if isinstance(batch, jax.core.Tracer) else batch.sharding
    if not (isinstance(sharding, NamedSharding) and any(sharding.spec)):
        return function(shared, batch, *static)
    spec = PartitionSpec(*sharding.spec[:lead])
    return _split_as(function, sharding.mesh, spec, static)(shared, batch)


@cache
def _split_as(
    function: Callable[..., Any], mesh: Any, spec: PartitionSpec, static: tuple[Any, ...]
) -> Callable[[Any, jax.Array], Any]:
    each = jax.shard_map(
        lambda shared, batch: function(shared, batch, *static),
        mesh=mesh,
        in_specs=(_WHOLE, spec),
        out_specs=spec,
        check_vma=False,
    )

    def whole_faces(x: jax.Array) -> jax.Array:
        """A face is computed whole, so any split within one is undone."""
        return jax.reshard(x, NamedSharding(mesh, spec)) if any(jax.typeof(x).sharding.spec) else x

    return jax.jit(lambda shared, batch: each(shared, jax.tree.map(whole_faces, batch)))


def mean_value_and_grad(
    loss: Callable[[Any, Any, Any], jax.Array], parameters: Any, shared: Any, batch: Any
) -> tuple[jax.Array, Any]:
    """Return `loss(parameters, shared, batch)`, a mean over faces, and its gradient in the first.

    The batch is split over as many local devices as divide it evenly.
    """
    devices, both = _dividing(len(jax.tree.leaves(batch)[0])), jax.value_and_grad(loss)
    if devices == 1:
        return both(parameters, shared, batch)
    return jax.shard_map(
        lambda *arguments: jax.lax.pmean(both(*arguments), "faces"),
        mesh=_mesh(devices),
        in_specs=(_WHOLE, _WHOLE, _SPLIT),
        out_specs=_WHOLE,
        check_vma=False,
    )(parameters, shared, batch)
