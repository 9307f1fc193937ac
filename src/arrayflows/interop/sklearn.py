"""A flow as a density estimator of scikit-learn."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from arrayflows.distributions import Distribution
from arrayflows.estimation.columns import Units
from arrayflows.flows import NSF
from arrayflows.params import Const
from arrayflows.training import fit

__all__ = ["FlowDensity"]


class FlowDensity(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """Fits a flow to standardised columns, with the methods of `KernelDensity`.

    It trains in float32 and scores in float64, so that the score of a row does not
    depend on the rows beside it.

    Args:
        architecture: Called as `af.NSF` is, with the next two and a seed.
        layers, hidden: The flow's size.
        epochs, batch_size, learning_rate, validation: As for `af.fit`.
        backend: Where to train. Results are always NumPy arrays.
        random_state: For the initial weights, the held-out rows and the shuffling.

    Attributes:
        flow_: The fitted distribution, in the data's own units.
        history_: That of `af.fit`, whose losses are in standardised units.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> density = af.interop.sklearn.FlowDensity(layers=2, epochs=2).fit(x)
    >>> density.score_samples(x).shape
    (200,)
    """

    def __init__(
        self,
        architecture: Callable[..., Distribution] = NSF,
        *,
        layers: int = 5,
        hidden: Sequence[int] = (64, 64),
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        validation: float = 0.1,
        backend: str = "numpy",
        random_state: Any = None,
    ) -> None:
        self.architecture, self.layers, self.hidden = architecture, layers, hidden
        self.epochs, self.batch_size = epochs, batch_size
        self.learning_rate, self.validation = learning_rate, validation
        self.backend, self.random_state = backend, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to rows of shape `(n_samples, n_features)`. `y` is ignored."""
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        scaler, seed = StandardScaler(), _seed(self.random_state)
        X = scaler.fit_transform(X, sample_weight=weights)
        counted = len(X) if weights is None else np.count_nonzero(weights)
        one_row = 1.5 / counted if self.validation > 0 else -np.inf  # hold out no less
        size = {"layers": self.layers, "hidden": self.hidden}
        flow, self.history_ = fit(
            self.architecture(X.shape[1], **size, seed=seed, backend=self.backend),
            np.asarray(X),
            weights=weights,
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            validation=max(self.validation, one_row),
            seed=seed,
            progress=False,
        )
        units = Units(Const(scaler.mean_), Const(scaler.scale_))
        self.flow_ = units(flow.to("numpy", dtype="float64"))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        check_is_fitted(self, "flow_")
        return self.flow_.log_prob(
            validate_data(self, X, dtype=np.float64, reset=False)
        )

    def score(self, X: Any, y: Any = None) -> float:
        """The total log-density of the rows. `y` is ignored."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows of shape `(n_samples, n_features)`."""
        check_is_fitted(self, "flow_")
        return self.flow_.sample(n_samples, rng=_seed(random_state))


def _seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
