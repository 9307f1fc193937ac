"""The one rule that sizes a flow and its training. It sees only the table's shape."""

import math
from typing import Any, NamedTuple

from arrayflows import checks


class Plan(NamedTuple):
    """The settings of one estimate.

    Attributes:
        layers, hidden, bins: The size of the flow.
        embedding: The width of the context's own network, or 0 for none.
        held_out: The share of the rows to validate on.
    """

    layers: int
    hidden: tuple[int, ...]
    bins: int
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
    many = rows >= 20_000
    return Plan(
        4,
        (64, 64),
        8,
        0,
        int(min(max(rows / 3, 300), 15_000)),
        256,
        5e-3,
        0.01,
        0.0 if many else 0.2,
        min(0.1, 10_000 / rows),
    )
