"""How long work tells its caller what it is doing. The library itself prints nothing."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of a task, the units done and the units in all."""

Notify = Callable[[str], None]
"""Called with a remark, such as why a file was passed over."""


def silent(*_: object) -> None:
    """Report nothing. This is the default for both."""
