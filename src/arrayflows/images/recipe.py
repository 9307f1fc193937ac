"""How `fit` treats images: kept as uint8, and dequantised afresh for each batch."""

from dataclasses import dataclass

from arrayflows.backend import Array, Random
from arrayflows.backend.transfer import dtype_name, transfer
from arrayflows.images.networks import ImageNetwork
from arrayflows.images.pixels import as_images, as_pixels, within_levels
from arrayflows.training.batches import Batches
from arrayflows.training.noisy import Batch, Noisy, Stream
from arrayflows.training.recipe import Recipe
from arrayflows.training.rows import Form, Rows
from arrayflows.tree import Module, walk


class PixelForm(Form):
    """Takes images in any of the forms of `as_images` and `as_pixels`."""

    def line_up(self, given: Rows) -> Rows:
        x = as_images(given.x, self.shape, f"{self.prefix}x")
        return super().line_up(given._replace(x=x))

    def _clean_x(self, given: Array, start: int) -> Array:
        return as_pixels(given, f"{self.prefix}x")


class Dequantised(Noisy):
    """Batches of pixels with uniform noise added, and half mirrored if `flip`."""

    def __init__(self, batches: Batches, stream: Stream, flip: bool) -> None:
        super().__init__(batches, stream)
        self._flip = flip

    def with_noise(self, random: Random, x: Array, *rest: Array) -> Batch:
        xp, (context, weights) = self.store.backend.xp, rest
        x = within_levels(transfer(x, *self.store), random, dtype_name(weights))
        if self._flip:
            mirrored = random.uniform((x.shape[0], 1, 1, 1), x.dtype) < 0.5
            x = xp.where(mirrored, xp.flip(x, axis=-2), x)
        return transfer(x, *self.home), context, weights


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

    def source(self, batches: Batches, stream: Stream) -> Noisy:
        return Dequantised(batches, stream, self.flip and stream is Stream.TRAINING)
