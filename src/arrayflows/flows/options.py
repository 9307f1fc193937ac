"""Giving a ready-made flow the full signature of the options that it passes on."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., None])


def options_of(parent: type) -> Callable[[F], F]:
    """Make a constructor's `**options` stand for the keyword-only ones of `parent`.

    `help` then lists and describes them, and a typo is an error that names them.
    """
    inherited = inspect.signature(parent).parameters.values()
    keywords = [option for option in inherited if option.kind is option.KEYWORD_ONLY]

    def decorate(constructor: F) -> F:
        *own, _ = inspect.signature(constructor).parameters.values()
        signature = inspect.Signature([*own, *keywords], return_annotation=None)
        known = list(signature.parameters)[1:]

        @wraps(constructor)
        def checked(self: Any, *args: Any, **kwargs: Any) -> None:
            if unknown := [name for name in kwargs if name not in known]:
                raise TypeError(
                    f"{type(self).__name__} has no argument {unknown[0]!r}; "
                    f"its arguments are {', '.join(known)}."
                )
            constructor(self, *args, **kwargs)

        vars(checked)["__signature__"] = signature
        checked.__doc__ = vars(parent)["__init__"].__doc__
        return checked  # type: ignore[return-value]

    return decorate
