"""How `fit` treats images: kept as uint8, and dequantised afresh for each batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from arrayflows.backend import Array, Backend
from arrayflows.backend.transfer import dtype_name, transfer
from arrayflows.images.networks import ImageNetwork
from arrayflows.images.pixels import as_images, as_pixels, within_levels
from arrayflows.training.batches import Source
from arrayflows.training.recipe import Recipe
from arrayflows.training.rows import Form, Rows, workplace
from arrayflows.tree import Module, walk


class PixelForm(Form):
    """Takes images in any of the forms of `as_images` and `as_pixels`."""

    def line_up(self, given: Rows) -> Rows:
        x = as_images(given.x, self.shape, f"{self.prefix}x")
        return super().line_up(given._replace(x=x))

    def _clean_x(self, given: Array, start: int) -> Array:
        return as_pixels(given, f"{self.prefix}x")


class Dequantised:
    """Batches of pixels with uniform noise added, and half mirrored if `flip`."""

    def __init__(
        self, batches: Source, backend: Backend, seed: tuple[int, ...], flip: bool
    ) -> None:
        self._batches, self._backend = batches, backend
        self._seed, self._flip, self.steps = seed, flip, batches.steps

    def epoch(self, number: int) -> Iterator[tuple[Array | None, ...]]:
        seed = int(np.random.default_rng([*self._seed, number]).integers(2**31))
        random = None
        for pixels, context, weights in self._batches.epoch(number):
            device = self._backend.device_of(pixels)
            store, place = workplace(self._backend, device)
            random = random or store.random(seed, place)
            pixels = transfer(pixels, store, place)
            x = within_levels(pixels, random, dtype_name(weights))
            if self._flip:
                mirrored = random.uniform((x.shape[0], 1, 1, 1), x.dtype) < 0.5
                x = store.xp.where(mirrored, store.xp.flip(x, axis=-2), x)
            yield transfer(x, self._backend, device), context, weights


@dataclass(frozen=True)
class ImageRecipe(Recipe):
    """The defaults of `fit` for an image flow."""

    batch_size: int = 16
    warm_up: int = 50
    held_out: float = 256
    flip: bool = False

    @staticmethod
    def of(flow: Module, flip: bool) -> "ImageRecipe":
        """Adam moves a unit in proportion to its inputs, so wide networks go slower."""
        nodes = [node for _, node in walk(flow)]
        fan_ins = [node.fan_in for node in nodes if isinstance(node, ImageNetwork)]
        return ImageRecipe(
            learning_rate=1e-2 * min(1, 64 / max(fan_ins, default=640)),
            flip=flip,
        )

    def form(self, form: Form) -> Form:
        return PixelForm(**vars(form))

    def source(
        self, batches: Source, backend: Backend, seed: tuple[int, ...], training: bool
    ) -> Source:
        # The last number sets these streams apart from that of the shuffling.
        streams = (*seed, 1 if training else 2)
        return Dequantised(batches, backend, streams, self.flip and training)
