"""Operators that are built round another one."""

from typing import Any

from facesr_jax.ops.operators.base import Operator


class Wrapper(Operator):
    """Takes its scale and its noise from `operator`."""

    operator: Operator

    def check(self) -> None:
        """Refuse anything but an operator inside."""
        if not isinstance(self.operator, Operator):
            raise ValueError(
                f"{type(self).__name__} takes an operator first, such as Degradation(), "
                f"not {type(self.operator).__name__}"
            )

    @property
    def scale(self) -> int:  # type: ignore[override]
        """The inner operator's."""
        return self.operator.scale

    @property
    def noise(self) -> Any:
        """The inner operator's."""
        return getattr(self.operator, "noise", 0)

    @property
    def noise_level(self) -> Any:
        """The inner operator's."""
        return self.operator.noise_level

    @property
    def may_alias(self) -> bool:
        """The inner operator's."""
        return self.operator.may_alias

    @property
    def observed(self) -> Any:
        """The inner operator's."""
        return self.operator.observed

    def is_changed_by(self, setting: str) -> bool:
        """Return whether M depends on a setting, of this operator or of the inner one."""
        return self.operator.is_changed_by(setting)
