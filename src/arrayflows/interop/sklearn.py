"""A flow as a density estimator of scikit-learn."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from arrayflows import checks
from arrayflows.backend.transfer import to_host
from arrayflows.distributions import Distribution, Mixture
from arrayflows.estimation import estimate_density
from arrayflows.estimation.columns import Units
from arrayflows.flows import NSF
from arrayflows.frames import Names, names_of
from arrayflows.params import Const
from arrayflows.placement import as_array
from arrayflows.training import History, fit
from arrayflows.training.frames import with_names

__all__ = ["FlowDensity"]

# The arguments that `estimate_density` chooses for itself.
CHOSEN = ("architecture", "batch_size", "learning_rate", "validation")


class FlowDensity(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """Fits a flow to standardised columns, with the methods of `KernelDensity`.

    It trains in float32 and scores in float64, so that the score of a row does not
    depend on the rows beside it.

    Args:
        architecture: Called as `af.NSF` is, with the next two and a seed.
        layers, hidden: The flow's size.
        epochs, batch_size, learning_rate: As for `af.fit`.
        validation: The fraction of rows to hold out.
        bounds, periodic: As for `af.estimate_density`, which then makes the flow.
            Leave `architecture`, `batch_size`, `learning_rate` and `validation` to it.
        ensemble: With more than 1, fit that many flows and use their mixture.
        backend: Where to train. Results are always NumPy arrays.
        random_state: For the initial weights, the held-out rows and the shuffling.

    Attributes:
        flow_: The fitted distribution, in the data's own units.
        history_: That of the first flow's `af.fit`, whose losses are in standardised
            units. None with `bounds` or `periodic`.

    >>> x = np.random.default_rng(0).normal(size=(200, 2))
    >>> density = af.interop.sklearn.FlowDensity(layers=2, epochs=2).fit(x)
    >>> density.score_samples(x).shape
    (200,)
    """

    flow_: Distribution
    history_: History | None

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
        bounds: Mapping[Any, Any] | None = None,
        periodic: Mapping[Any, Any] | None = None,
        ensemble: int = 1,
        backend: str = "numpy",
        random_state: Any = None,
    ) -> None:
        self.architecture, self.layers, self.hidden = architecture, layers, hidden
        self.epochs, self.batch_size = epochs, batch_size
        self.learning_rate, self.validation = learning_rate, validation
        self.bounds, self.periodic, self.ensemble = bounds, periodic, ensemble
        self.backend, self.random_state = backend, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to rows of shape `(n_samples, n_features)`. `y` is ignored."""
        self.__dict__.pop("flow_", None)  # a failed fit must leave no older flow
        if not isinstance(self.validation, Real):
            raise TypeError(f"validation must be a fraction, not {self.validation!r}.")
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        weights = None if sample_weight is None else _weights(sample_weight, len(rows))
        random = check_random_state(self.random_state)
        seeds = [_seed(random) for _ in range(checks.count(self.ensemble, "ensemble"))]
        if self.bounds or self.periodic:
            table = rows if names_of(X) is None else X
            flows = [self._estimated(table, weights, seed) for seed in seeds]
            self.history_ = None
        else:
            fits = [self._standardised(rows, names, weights, seed) for seed in seeds]
            flows, self.history_ = [flow for flow, _ in fits], fits[0][1]
        flows = [with_names(flow, names, None) for flow in flows]
        self.flow_ = Mixture(flows) if len(flows) > 1 else flows[0]
        return self

    def _standardised(
        self, rows: np.ndarray, names: Names, weights: np.ndarray | None, seed: int
    ) -> tuple[Distribution, History]:
        # `fit` sets units only for columns far from standard, and after casting them.
        scaler = StandardScaler()
        standard = np.asarray(scaler.fit_transform(rows, sample_weight=weights))
        counted = len(rows) if weights is None else np.count_nonzero(weights)
        one_row = 1.5 / counted if self.validation > 0 else -np.inf  # hold out no less
        size = {"layers": self.layers, "hidden": self.hidden}
        flow = self.architecture(rows.shape[1], **size, seed=seed, backend=self.backend)
        flow, history = fit(
            with_names(flow, names, None),  # for errors about a column
            standard,
            weights=weights,
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            validation=max(self.validation, one_row),
            seed=seed,
            progress=False,
        )
        units = Units(Const(scaler.mean_), Const(scaler.scale_))
        flow = with_names(flow, None, None).to("numpy", dtype="float64")
        return units(flow), history

    def _estimated(
        self, table: Any, weights: np.ndarray | None, seed: int
    ) -> Distribution:
        defaults = FlowDensity()
        for name in CHOSEN:
            if (value := getattr(self, name)) != getattr(defaults, name):
                raise ValueError(
                    f"{name} must be left at its default, not {value!r}: with bounds "
                    "or periodic, estimate_density chooses it."
                )
        flow = estimate_density(
            table,
            weights=weights,
            bounds=self.bounds,
            periodic=self.periodic,
            layers=self.layers,
            hidden=self.hidden,
            epochs=self.epochs,
            backend=self.backend,
            seed=seed,
            progress=False,
        )
        return flow.to("numpy", dtype="float64")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "flow_")  # a fit that fails sets `n_features_in_` too

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self.flow_.log_prob(rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The total log-density of the rows, each times its weight. `y` is ignored."""
        scores = self.score_samples(X)
        weights = _weights(1 if sample_weight is None else sample_weight, len(scores))
        return float(weights @ np.where(weights > 0, scores, 0))  # as 0 · −inf is NaN

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows of shape `(n_samples, n_features)`."""
        check_is_fitted(self)
        return self.flow_.sample(n_samples, rng=_seed(random_state))


def _weights(given: Any, count: int) -> np.ndarray:
    weights = to_host(as_array(given, "sample_weight")).astype(np.float64)
    if weights.shape not in ((), (count,)):  # one number stands for all
        raise ValueError(
            f"sample_weight must have shape ({count},), not {weights.shape}."
        )
    if (wrong := weights[~(np.isfinite(weights) & (weights >= 0))]).size:
        raise ValueError(
            f"sample_weight must be finite and not negative, but holds {wrong[0]}."
        )
    return np.full(count, weights)


def _seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
