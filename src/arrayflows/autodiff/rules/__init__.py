"""The derivative of each operation, for both the tape and the kernel generator.

`RULES[name][i](xp, g, out, *args, **kwargs)` is the gradient for argument i, given
the gradient `g` of the result `out`. The sweep undoes broadcasting afterwards.
Rules use the namespace alone, so they can themselves be recorded.
"""

from arrayflows.autodiff.rules.elementwise import ELEMENTWISE
from arrayflows.autodiff.rules.linear_algebra import LINEAR_ALGEBRA
from arrayflows.autodiff.rules.rearrangements import REARRANGEMENTS
from arrayflows.autodiff.rules.reductions import REDUCTIONS

RULES = ELEMENTWISE | REDUCTIONS | REARRANGEMENTS | LINEAR_ALGEBRA

# These give floating arrays that do not vary smoothly with their arguments.
CONSTANT = frozenset(
    {"ceil", "floor", "floor_divide", "round", "rint", "sign", "trunc"}
    | {"empty_like", "ones_like", "zeros_like", "stop_gradient"}
)
