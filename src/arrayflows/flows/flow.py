"""What ready-made flows add to a transformed distribution."""

from arrayflows.backend.transfer import dtype_name
from arrayflows.distributions.transformed import Transformed
from arrayflows.params import parameters
from arrayflows.placement import holdings


class Flow(Transformed):
    """A transformed distribution that casts its inputs to its own floating type."""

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
