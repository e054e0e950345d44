"""A decorator for the functions that templates call."""

from collections.abc import Callable
from typing import Any


def exposed_as[Function: Callable[..., Any]](name: str) -> Callable[[Function], Function]:
    """Rename a function, so that the `TypeError` of a wrong call shows the `name` that the template author wrote."""

    def rename_function(function: Function) -> Function:
        function.__name__ = function.__qualname__ = name
        return function

    return rename_function
