"""The course of a fit."""

import numpy as np

from arrayflows.plot.canvas import GREY, Axes, axes_or_new, round_ticks
from arrayflows.training.history import History
from arrayflows.training.variational import VariationalHistory


def history(history: History | VariationalHistory, *, ax: Axes | None = None) -> Axes:
    """Draw the losses of `fit`, or the ELBO of `fit_variational`, by epoch.

    Args:
        history: What either returned beside the flow.
        ax: Where to draw. It is returned.

    >>> af.plot.history(af.History(train=(3.0, 2.0, 1.5))).get_xlabel()
    'Epoch'
    """
    if not isinstance(history, History | VariationalHistory):
        raise TypeError(
            "history must be the second result of fit or fit_variational, "
            f"not a {type(history).__name__}."
        )
    ax, epochs = axes_or_new(ax), np.arange(1, len(history.train) + 1)
    marker = "." if len(epochs) < 30 else ""
    guide = {"color": GREY, "lw": 0.8, "ls": "--", "zorder": 1}
    if isinstance(history, VariationalHistory):
        ax.plot(epochs, np.negative(history.train), marker=marker, label="ELBO")
        ax.axhline(history.log_evidence, label="Log evidence", **guide)
        ax.set_ylabel("Nats")
    else:
        ax.plot(epochs, history.train, marker=marker, label="Training")
        if history.validation:
            ax.plot(epochs, history.validation, marker=marker, label="Held out")
            ax.axvline(history.best_epoch, label="Weights kept", **guide)
        ax.set_ylabel("Negative log-likelihood (nats)")
    ax.set_xlabel("Epoch")
    ax.xaxis.set_major_locator(round_ticks("auto", integer=True, min_n_ticks=1))
    ax.legend(frameon=False)
    return ax
