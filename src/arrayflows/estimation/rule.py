"""The one rule that sizes a flow and its training. It sees only the table's shape."""

import math
from typing import Any, NamedTuple

from arrayflows import checks


class Plan(NamedTuple):
    """The settings of one estimate.

    Attributes:
        layers, hidden, activation, bins: The form of the flow.
        gain: How much larger than usual a network's first weights start. That makes
            it far from linear: quick to find fine detail, but unsteady in a short fit.
        embedding: The width of the context's own network, or 0 for none.
        held_out: The share of the rows to validate on.
        finish: The epochs of a last fit on all rows, as a share of those that did best.
    """

    layers: int
    hidden: tuple[int, ...]
    activation: str
    bins: int
    gain: float
    embedding: int
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float
    held_out: float
    finish: float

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
    wide, long = columns > 24, rows >= 20_000
    # The relations to learn grow with the square of the inputs. This is 0 at 20 rows
    # for each, where a flow overfits at once, and 1 at 500.
    plenty = _within(math.log(rows / (columns + context) ** 2 / 20, 500 / 20), 0, 1)
    return Plan(
        layers=4 + wide + (rows >= 100_000),
        hidden=(256 if long else 128,) * 2 if wide else (64,) * 4,
        activation="relu" if wide and long else "silu",
        # Fine splines are what a flow with few rows memorises with.
        bins=2 ** int(math.log2(_within(math.sqrt(rows) / columns, 2, 16))),
        gain=1.0 if wide else _within(rows / 5000, 1, 4),
        embedding=0 if not context or rows < 1000 else 128 if long else 64,
        steps=round(min(400 + rows / 3, 20_000)),
        batch_size=512 if rows >= 200_000 else 256,
        learning_rate=0.003 if wide and long else 0.006,
        # Rounded, so that tables of about one size share a compiled step.
        weight_decay=max(round(0.4 * (1 - plenty), 1), 0.02),
        dropout=0.05 * round(3 * (1 - plenty)),
        held_out=min(0.1, 10_000 / rows),
        finish=0.0 if long else 0.25,
    )


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
