"""An array that remembers the operation that made it."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

_clock = itertools.count()

# NumPy's names for functions that the standard names otherwise.
_STANDARD_NAMES = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "concatenate": "concat",
    "cumsum": "cumulative_sum",
    "expit": "sigmoid",
    "fabs": "abs",
    "power": "pow",
    "transpose": "permute_dims",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")},
    **{f"arc{name}": f"a{name}" for name in ("sinh", "cosh", "tanh")},
}
# Functions whose answers new values would not change.
_OF_FORM = {"can_cast", "finfo", "iinfo", "ndim", "result_type", "shape", "size"}
# Functions whose results' shapes may depend on values.
_SELECTIONS = {"argwhere", "compress", "extract", "flatnonzero", "nonzero", "unique"}
_IN_PLACE = (
    "Arrays cannot be written in place while a gradient is taken. Make a new one: "
    "total = total + x, or where, concat or stack from af.namespace(x)."
)


class Untraceable(TypeError):
    """A function needs the values in an array, so a record of it cannot be reused."""


def _operator(name: str, function: Callable[..., Any], reflected: bool = False) -> Any:
    if reflected:
        return lambda self, other: record(name, function, (other, self))
    return lambda *operands: record(name, function, operands)


def _reduction(name: str) -> Any:
    def method(self: "Node", axis: Any = None, **options: Any) -> Any:
        return getattr(self.xp, name)(self, axis=axis, **options)

    return method


def _method(name: str) -> Any:
    def method(self: "Node", *args: Any, **options: Any) -> Any:
        return getattr(self.xp, name)(self, *args, **options)

    return method


class Node:
    """A concrete array, with the call that produced it. Each backend has a subclass.

    Attributes:
        value: The array, or a tuple of them.
        name: The operation's key in the tables of rules; None for an input.
        parents: The nodes among its arguments.
        symbolic: Whether the record is to hold for other values of the inputs.
    """

    __slots__ = (
        "args",
        "function",
        "kwargs",
        "name",
        "parents",
        "symbolic",
        "time",
        "value",
    )
    __array_priority__ = 1000
    xp: ClassVar[Any]

    def __init__(
        self,
        value: Any,
        symbolic: bool = False,
        name: str | None = None,
        function: Any = None,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        parents: list["Node"] | None = None,
    ) -> None:
        self.value, self.symbolic, self.time = value, symbolic, next(_clock)
        self.name, self.function = name, function
        self.args, self.kwargs = args, kwargs or {}
        self.parents = parents or nodes_in((*args, *self.kwargs.values()))

    shape = property(lambda self: self.value.shape)
    ndim = property(lambda self: self.value.ndim)
    size = property(lambda self: self.value.size)
    dtype = property(lambda self: self.value.dtype)
    device = property(lambda self: self.value.device)
    mT = property(_operator("matrix_transpose", operator.attrgetter("mT")))
    T = property(lambda self: self.xp.permute_dims(self, tuple(range(self.ndim))[::-1]))

    __add__ = _operator("add", operator.add)
    __radd__ = _operator("add", operator.add, True)
    __sub__ = _operator("subtract", operator.sub)
    __rsub__ = _operator("subtract", operator.sub, True)
    __mul__ = _operator("multiply", operator.mul)
    __rmul__ = _operator("multiply", operator.mul, True)
    __truediv__ = _operator("divide", operator.truediv)
    __rtruediv__ = _operator("divide", operator.truediv, True)
    __floordiv__ = _operator("floor_divide", operator.floordiv)
    __mod__ = _operator("remainder", operator.mod)
    __pow__ = _operator("pow", operator.pow)
    __rpow__ = _operator("pow", operator.pow, True)
    __matmul__ = _operator("matmul", operator.matmul)
    __rmatmul__ = _operator("matmul", operator.matmul, True)
    __neg__ = _operator("negative", operator.neg)
    __pos__ = _operator("positive", operator.pos)
    __abs__ = _operator("abs", operator.abs)
    __and__ = __rand__ = _operator("logical_and", operator.and_)
    __or__ = __ror__ = _operator("logical_or", operator.or_)
    __xor__ = __rxor__ = _operator("logical_xor", operator.xor)
    __invert__ = _operator("logical_not", operator.invert)
    __lt__ = _operator("less", operator.lt)
    __le__ = _operator("less_equal", operator.le)
    __gt__ = _operator("greater", operator.gt)
    __ge__ = _operator("greater_equal", operator.ge)
    __eq__ = _operator("equal", operator.eq)
    __ne__ = _operator("not_equal", operator.ne)
    __hash__ = object.__hash__

    sum, mean, prod, cumsum = map(_reduction, ("sum", "mean", "prod", "cumsum"))
    min, max, var, std = map(_reduction, ("min", "max", "var", "std"))
    any, all = map(_reduction, ("any", "all"))
    clip, copy, dot = _method("clip"), _method("copy"), _method("dot")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    flatten = ravel = _method("ravel")

    def reshape(self, *shape: Any) -> Any:
        return self.xp.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        axes = axes[0] if len(axes) == 1 and self.ndim > 1 else axes
        return self.xp.permute_dims(self, axes) if axes and self.ndim > 1 else self.T

    def astype(self, dtype: Any) -> Any:
        return self.xp.astype(self, dtype)

    def __getitem__(self, index: Any) -> Any:
        for part in nodes_in([index]):
            if part.dtype == bool:
                part._concrete()  # the result's shape depends on the values
        return record("getitem", operator.getitem, (self, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Untraceable(_IN_PLACE)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Node({self.value!r})"

    def _concrete(self) -> Any:
        if self.symbolic:
            raise Untraceable("The function depends on the values of its arrays.")
        return self.value

    def __bool__(self) -> bool:
        return bool(self._concrete())

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __float__(self) -> float:
        constant = self.name == "stop_gradient" or self.dtype.kind != "f"
        return float(self._concrete() if constant else self.__array__())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Untraceable(
            "Converting this array would lose its gradient. Compute on it with "
            "operators and the functions of af.namespace(x)."
        )

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return self.xp

    def __array_ufunc__(
        self, ufunc: Any, method: str, *args: Any, **kwargs: Any
    ) -> Any:
        if method != "__call__":
            return NotImplemented
        name = _STANDARD_NAMES.get(ufunc.__name__, ufunc.__name__)
        return record(name, ufunc, args, kwargs)

    def __array_function__(
        self, function: Any, types: Any, args: Any, kwargs: Any
    ) -> Any:
        name = _STANDARD_NAMES.get(function.__name__, function.__name__)
        return record(name, function, args, kwargs)


def nodes_in(args: Iterable[Any]) -> list[Node]:
    """The nodes among some arguments, and in their lists and tuples."""
    found = []
    for arg in args:
        if isinstance(arg, Node):
            found.append(arg)
        elif type(arg) in (list, tuple):
            found += nodes_in(arg)
    return found


def map_nodes(arg: Any, function: Callable[[Node], Any]) -> Any:
    """Apply `function` to each node that `nodes_in` would find in `arg`."""
    if isinstance(arg, Node):
        return function(arg)
    if type(arg) in (list, tuple):
        return type(arg)([map_nodes(item, function) for item in arg])
    return arg


def call_on(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    read: Callable[[Node], Any],
) -> Any:
    """Call `function` with `read(node)` in the place of each node."""
    if kwargs:
        kwargs = {key: map_nodes(arg, read) for key, arg in kwargs.items()}
    return function(*[map_nodes(arg, read) for arg in args], **kwargs)


value_of = operator.attrgetter("value")


def record(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Call `function`, and remember the call if any argument is a node."""
    kwargs = kwargs or {}
    sources = nodes_in((*args, *kwargs.values()) if kwargs else args)
    if not sources:
        return function(*args, **kwargs)
    if kwargs.get("out") is not None:
        raise Untraceable(_IN_PLACE)
    value = call_on(function, args, kwargs, value_of)
    several = isinstance(value, (tuple, list))
    first = value[0] if several and value else value
    plain = not hasattr(first, "ndim") or hasattr(first, "kind")
    if plain and (name in _OF_FORM or name == "item"):
        return value
    if value is None:
        raise Untraceable(_IN_PLACE)
    cls, symbolic = type(sources[0]), any(source.symbolic for source in sources)
    if symbolic and (plain or _selects(name, args)):
        raise Untraceable(f"What {name} returns depends on the values of its arrays.")
    if plain:
        return value
    node = cls(value, symbolic, name, function, args, kwargs, sources)
    if not several:
        return node
    items = [record("item", operator.getitem, (node, i)) for i in range(len(value))]
    return getattr(type(value), "_make", tuple)(items)


def _selects(name: str, args: tuple[Any, ...]) -> bool:
    return name.partition("_")[0] in _SELECTIONS or (name == "where" and len(args) == 1)


def history(outputs: Iterable[Any]) -> list[Node]:
    """Every node that the outputs depend on, oldest first."""
    seen: set[Node] = set()
    pending = nodes_in(outputs)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += node.parents
    return sorted(seen, key=operator.attrgetter("time"))


class RecordingNamespace:
    """An Array API namespace that accepts nodes as well as its own arrays."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__array"):
            raise AttributeError(name)
        member = wrapped = getattr(self._xp, name)
        if name == "linalg":
            wrapped = RecordingNamespace(member)
        elif callable(member) and not isinstance(member, type):
            key = _STANDARD_NAMES.get(name, name)

            def wrapped(*args: Any, **kwargs: Any) -> Any:
                return record(key, member, args, kwargs)

        setattr(self, name, wrapped)
        return wrapped
