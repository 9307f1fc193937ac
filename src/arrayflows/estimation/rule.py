"""The one rule that sizes a flow and its training. It sees only the table's shape."""

import math
from typing import Any, NamedTuple

from arrayflows import checks


class Plan(NamedTuple):
    """The settings of one estimate.

    Attributes:
        layers, hidden, bins: The size of the flow.
        gain: How much larger than usual a network's first weights start. That makes
            it far from linear, which finds fine detail sooner, and overfits sooner.
        embedding: The width of the context's own network, or 0 for none.
        held_out: The share of the rows to validate on.
    """

    layers: int
    hidden: tuple[int, ...]
    bins: int
    gain: float
    embedding: int
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float
    held_out: float

    def options(self, rows: int, epochs: int | None) -> dict[str, Any]:
        """The arguments of `fit` for so many rows. `epochs` overrules `steps`."""
        batches = math.ceil(rows / self.batch_size)
        epochs = math.ceil(self.steps / batches) if epochs is None else epochs
        return {
            "epochs": checks.count(epochs, "epochs"),
            "patience": max(epochs // 3, 10),
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "weight_decay": self.weight_decay,
            "dropout": self.dropout,
            "average": math.ceil(epochs * batches / 20),
        }


def plan_for(rows: float, columns: int, context: int) -> Plan:
    """Choose the settings for a table. With weights, `rows` is the effective number."""
    inputs = columns + context
    # From 0 at 300 rows an input, where a flow overfits at once, to 1 at 2,000.
    plenty = min(max(math.log(rows / inputs / 300) / math.log(2000 / 300), 0), 1)
    hidden: tuple[int, ...]
    if columns > 24:
        hidden = (256,) * 2 if rows >= 50_000 else (128,) * 2
    else:
        hidden = (96,) * 3 if rows >= 20_000 else (64,) * 2
    return Plan(
        layers=3 + (context > 0) + (rows >= 100_000),
        hidden=hidden,
        bins=4 if columns > 24 else 16 if plenty == 1 else 8,
        gain=1.0 if columns > 24 else 2 + 2 * plenty,
        embedding=0 if not context or rows < 1000 else 64 if rows < 5000 else 128,
        steps=round(min(max(rows / 3, 400), 30_000)),
        batch_size=512 if rows >= 200_000 else 256,
        learning_rate=0.003 if columns > 24 and rows >= 50_000 else 0.006,
        # Rounded, so that tables of about one size share a compiled step.
        weight_decay=max(round(0.8 * (1 - plenty), 1), 0.02),
        dropout=0.05 * round(4 * (1 - plenty)),
        held_out=min(0.1, 10_000 / rows),
    )
