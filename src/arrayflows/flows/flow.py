"""What ready-made flows add to a transformed distribution."""

from typing import Any, TypeVar

from arrayflows.backend import get_backend
from arrayflows.backend.transfer import dtype_name
from arrayflows.params import parameters
from arrayflows.placement import holdings
from arrayflows.training.frames import Named
from arrayflows.tree import Module

M = TypeVar("M", bound=Module)


def placed(part: M, backend: Any, device: Any, dtype: Any) -> M:
    """Move a part of a new flow to where its constructor was told to put it."""
    backend = get_backend(backend)
    device = backend.devices()[0] if device is None else device
    return part.to(backend, device=device, dtype="float32" if dtype is None else dtype)


class Flow(Named):
    """A transformed distribution that casts its inputs to its own floating type.

    Once fitted on a data frame, it matches later frames by column name.

    >>> flow = af.Flow(af.Normal((2,), (2,)), af.Shift((2,)))
    >>> flow.log_prob(np.zeros(2)).dtype
    dtype('float32')
    """

    @property
    def fixed_dtype(self) -> str | None:
        return holdings(self).dtype

    def check_float32(self, requested: bool) -> None:
        types = {dtype_name(x) for x in parameters(self).values()}
        if not requested and types == {"float64"}:
            raise ValueError(
                "This flow is float64, but the backend has no double precision. Pass "
                "dtype='float32', or call jax.config.update('jax_enable_x64', True)."
            )
