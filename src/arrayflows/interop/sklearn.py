"""A flow as a density estimator of scikit-learn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from arrayflows import checks
from arrayflows.distributions import Distribution, Mixture
from arrayflows.estimation import estimate_density
from arrayflows.estimation.columns import Units
from arrayflows.flows import NSF
from arrayflows.params import Const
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
        epochs, batch_size, learning_rate, validation: As for `af.fit`.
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
        rows = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and not weights.ndim:  # scikit-learn's way to say "all"
            weights = np.full(len(rows), weights)
        random = check_random_state(self.random_state)
        seeds = [_seed(random) for _ in range(checks.count(self.ensemble, "ensemble"))]
        if self.bounds or self.periodic:
            flows = [self._estimated(rows, weights, seed) for seed in seeds]
            self.history_ = None
        else:
            fits = [self._standardised(rows, weights, seed) for seed in seeds]
            flows, self.history_ = [flow for flow, _ in fits], fits[0][1]
        flows = [with_names(flow, names, None) for flow in flows]
        self.flow_ = Mixture(flows) if len(flows) > 1 else flows[0]
        return self

    def _standardised(
        self, rows: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> tuple[Distribution, History]:
        scaler = StandardScaler()
        standard = np.asarray(scaler.fit_transform(rows, sample_weight=weights))
        counted = len(rows) if weights is None else np.count_nonzero(weights)
        one_row = 1.5 / counted if self.validation > 0 else -np.inf  # hold out no less
        size = {"layers": self.layers, "hidden": self.hidden}
        flow, history = fit(
            self.architecture(rows.shape[1], **size, seed=seed, backend=self.backend),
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
        return units(flow.to("numpy", dtype="float64")), history

    def _estimated(
        self, rows: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> Distribution:
        defaults = FlowDensity()
        for name in CHOSEN:
            if (value := getattr(self, name)) != getattr(defaults, name):
                raise ValueError(
                    f"{name} must be left at its default, not {value!r}: with bounds "
                    "or periodic, estimate_density chooses it."
                )
        flow = estimate_density(
            rows,
            weights=weights,
            bounds=self._by_position(self.bounds),
            periodic=self._by_position(self.periodic),
            layers=self.layers,
            hidden=self.hidden,
            epochs=self.epochs,
            backend=self.backend,
            seed=seed,
            progress=False,
        )
        return flow.to("numpy", dtype="float64")

    def _by_position(self, ends: Any) -> Any:
        if not isinstance(ends, Mapping):
            return ends
        names = getattr(self, "feature_names_in_", ())
        positions = {name: position for position, name in enumerate(names)}
        return {positions.get(key, key): pair for key, pair in ends.items()}

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        check_is_fitted(self, "flow_")
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self.flow_.log_prob(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """The total log-density of the rows. `y` is ignored."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows of shape `(n_samples, n_features)`."""
        check_is_fitted(self, "flow_")
        return self.flow_.sample(n_samples, rng=_seed(random_state))


def _seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
