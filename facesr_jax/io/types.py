"""The types that configs and model files may name. None is ever imported by its name."""

from collections.abc import Iterable

from facesr_jax import recognition, stages
from facesr_jax.ops import operators

Types = dict[str, type]

STEPS = (stages.Stage, recognition.Matcher)
"""What a list of stages may hold."""

OPERATORS = (operators.Operator, operators.Damage)


def declared_types(values: Iterable[object]) -> Types:
    """Return the stages, matchers, operators, damage and embedders among some `@pytree` types."""
    classes = [value for value in values if isinstance(value, type)]
    declared = [kind for kind in classes if vars(kind).get("_declared_as_pytree") == kind]
    return {
        kind.__name__: kind
        for kind in declared
        if issubclass(kind, (*STEPS, *OPERATORS, recognition.Embedder))
    }


def own_types(*lists: Iterable[type]) -> Types:
    """Return the caller's types by name, refusing what is none."""
    given = [value for values in lists for value in values]
    types = declared_types(given)
    for value in given:
        if value not in types.values():
            raise ValueError(
                f"{value!r} is no stage, matcher or operator under @fs.pytree, "
                "or shares its name with another; pass each class itself"
            )
    return types


def is_shipped(kind: type) -> bool:
    """Return whether a type is this package's own."""
    return kind.__module__.startswith("facesr_jax.")


SHIPPED = declared_types(
    value for package in (operators, stages, recognition) for value in vars(package).values()
)
"""Every one that its package exports."""
