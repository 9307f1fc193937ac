"""Taking the linear relations out of a table, before any network sees it."""

from collections.abc import Sequence

import numpy as np

from arrayflows import ops
from arrayflows.backend import Array, Shape, backend_of
from arrayflows.bijections.base import Bijection
from arrayflows.context import batch_before, spread
from arrayflows.params import Const

FOLDS = 5
SHRINKAGES = (1e-9, 1e-6, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)


class Whitening(Bijection):
    """y = shift + slope·c + scale·x, where c is the last entries of the context.

    Attributes:
        scale: Lower triangular, with a positive diagonal.
        inverse_scale: Its inverse. A product is quicker than a solve, which on NumPy
            would set SciPy's threads against NumPy's in every step of a fit.
        slope: Shape `(features, entries)`, or None to ignore any context.
    """

    shift: Array
    scale: Array
    inverse_scale: Array
    slope: Array | None
    event_ndims = 1

    def push(self, x: Array, context: Array | None) -> tuple[Array, Array]:
        columns = backend_of(x).precise_matmul(self.scale, ops.columns(x))
        columns = columns + self._mean(x, context)
        return ops.reshape(columns.mT, x.shape), self._log_det()

    def pull(self, y: Array, context: Array | None) -> tuple[Array, Array]:
        columns = ops.columns(y) - self._mean(y, context)
        columns = backend_of(y).precise_matmul(self.inverse_scale, columns)
        return ops.reshape(columns.mT, y.shape), -self._log_det()

    def _mean(self, x: Array, context: Array | None) -> Array:
        if self.slope is None:
            return self.shift[:, None]
        columns = ops.columns(spread(context, tuple(x.shape[:-1])))
        used = columns[-self.slope.shape[1] :, :]
        return self.shift[:, None] + backend_of(x).precise_matmul(self.slope, used)

    def _log_det(self) -> Array:
        xp = ops.namespace(self.scale)
        return xp.sum(xp.log(ops.diagonal(self.scale)))

    @property
    def context_size(self) -> int | None:
        return 0 if self.slope is None else None

    def forward_shape(self, shape: Shape) -> Shape:
        batch_before((self.shift.shape[0],), shape, self)
        return shape


def whitening_of(x: np.ndarray, context: np.ndarray, origins: np.ndarray) -> Whitening:
    """Fit a Gaussian to x given a context, which may have no columns.

    The correlations are shrunk as far as cross-validation says. Rows with the same
    number in `origins` are copies, and share a fold.
    """
    joint, given = np.concatenate([context, x], axis=1), context.shape[1]
    folds = [origins % FOLDS == fold for fold in range(FOLDS)]
    losses = np.zeros(len(SHRINKAGES))
    for held in folds:
        if held.any() and not held.all():
            losses += _losses(joint[~held], joint[held], given)
    mean, (factor,) = joint.mean(axis=0), _factors(joint, [SHRINKAGES[losses.argmin()]])
    slope = np.linalg.solve(factor[:given, :given].T, factor[given:, :given].T).T
    shift = mean[given:] - slope @ mean[:given]
    scale = factor[given:, given:]
    fixed = Const(shift), Const(scale), Const(np.tril(np.linalg.inv(scale)))
    return Whitening(*fixed, Const(slope) if given else None)


def _factors(rows: np.ndarray, shrinkages: Sequence[float]) -> np.ndarray:
    """The Cholesky factor of the covariance, for each amount of shrinkage."""
    centred = rows - rows.mean(axis=0)
    covariance = centred.T @ centred / len(rows)
    # Columns are standardised, so the floor only matters to one that does not vary.
    variances = np.diag(np.maximum(covariance.diagonal(), 1e-3))
    amounts = np.array(shrinkages)[:, None, None]
    return np.linalg.cholesky((1 - amounts) * covariance + amounts * variances)


def _losses(train: np.ndarray, held: np.ndarray, given: int) -> list[float]:
    """How badly each shrinkage predicts the held rows, after their first columns."""
    losses, centred = [], held - train.mean(axis=0)
    for factor in _factors(train, SHRINKAGES):
        residuals = np.linalg.inv(factor)[given:] @ centred.T
        # The loss of a Student's t, lest one outlier decide.
        misfit = 5.5 * np.log1p(residuals**2 / 10).sum()
        losses.append(misfit + len(held) * np.log(factor.diagonal()[given:]).sum())
    return losses
