"""Metric names, and the transformation of a table into the values that each kernel compares."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from covey.dataset.array import ArrayDataset
from covey.distance.cosine_missing import PairwiseCompleteCosine
from covey.distance.kernels import (
    WEIGHT,
    Chebyshev,
    Hamming,
    Jaccard,
    Manhattan,
    MetricPanels,
    SquaredEuclidean,
    pack_panels,
)
from covey.numerics.normalize import normalize_rows
from covey.runtime.arrays import FloatArray
from covey.runtime.error_context import InvalidRowError, get_original_row_number
from covey.runtime.memory import require_memory
from covey.table.array_validation import (
    MAX_SQUARABLE_VALUE,
    raise_invalid_value_error,
    validate_matrix,
)

_ALIASES = {
    "euclidean": ("euclid", "eu", "e", "l2", "nan_euclidean"),
    "sqeuclidean": ("sqe", "sqeuclid"),
    "manhattan": ("cityblock", "cblock", "cb", "c", "l1"),
    "chebyshev": ("chebychev", "cheby", "cheb", "ch", "infinity", "maximum"),
    "cosine": ("cos",),
    "correlation": ("co",),
    "hamming": ("matching", "hamm", "ha", "h"),
    "jaccard": ("jacc", "ja", "j"),
    "gower": (),
    "precomputed": (),
}
_CANONICAL_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}
SCIPY_METRICS = (
    *("braycurtis", "canberra", "dice", "jensenshannon", "mahalanobis", "minkowski"),
    *("rogerstanimoto", "russellrao", "seuclidean", "sokalsneath", "yule"),
)
ANGULAR_METRICS = ("cosine", "correlation")
_EMPTY_PANELS = np.empty((0, 0, 0))
# Two all-zero rows then have Jaccard distance 0, and only rows with no shared column have NaN.
_ABSENT_CODE = 1e-300
# Squared differences stay within float64 from this magnitude to MAX_SQUARABLE_VALUE. Scaling larger
# values down would make ordinary differences underflow, so such values raise an error.
MIN_SAFE_MAGNITUDE = 1e-100
_MAX_QUICK_CHECK_SIZE = 10_000


def resolve_metric_name(metric: Any) -> Any:
    """Return the canonical name of `metric`. A callable is returned unchanged."""
    if callable(metric):
        return metric
    alias = str(metric).lower()
    if alias in _CANONICAL_NAMES or alias in SCIPY_METRICS:
        return _CANONICAL_NAMES.get(alias, alias)
    suggestions = get_close_matches(alias, [*_CANONICAL_NAMES, *SCIPY_METRICS], 1)
    raise ValueError(
        f"metric={metric!r} is not known. "
        f"{f'Did you mean {suggestions[0]!r}? ' if suggestions else ''}Use one of "
        f"{', '.join([*_ALIASES, *SCIPY_METRICS])}, or a function of two rows."
    )


@dataclass(frozen=True)
class FittedMetric:
    """A metric fitted to a table, so that new rows are transformed as the training rows were."""

    encode: Callable[[FloatArray], FloatArray]  # from table values to transformed rows
    template: MetricPanels  # the metric's parameters, with no rows

    def allow_missing(self) -> FittedMetric:
        """Return a copy whose kernels skip the columns that are missing in either row."""
        return replace(self, template=self.template._replace(skips_missing=True))

    def pack_rows(self, transformed_rows: FloatArray) -> MetricPanels:
        """Return the already encoded `transformed_rows` as panels with this metric's parameters."""
        return type(self.template)(pack_panels(transformed_rows), *self.template[1:])


def read_numeric_matrix(X: Any, metric: Any) -> FloatArray:
    """Return X as C-ordered float64. NaN is allowed; values too large to square are not."""
    values = validate_matrix(X, accept_sparse=True, owner=f"metric={metric!r}")
    if not isinstance(values, np.ndarray):
        require_memory(
            24 * values.shape[0] * values.shape[1],
            f"Comparing {values.shape[0]:,} sparse rows of {values.shape[1]:,} columns",
            "Reduce the columns first, with covey.PCA.",
        )
        values = values.toarray()
    values = np.ascontiguousarray(values, np.float64)
    if has_oversized_value(values):
        raise_invalid_value_error(ArrayDataset(values), get_column_names(X))
    return values


def has_oversized_value(values: FloatArray) -> bool:
    """Return whether any magnitude exceeds MAX_SQUARABLE_VALUE. NaN is ignored."""
    return not _passes_quick_check(values) and _compute_max_magnitude(values) > MAX_SQUARABLE_VALUE


def has_missing_value(values: FloatArray) -> bool:
    return not _passes_quick_check(values) and bool(np.isnan(values).any())


def _passes_quick_check(values: FloatArray) -> bool:
    """Rule out NaN and oversized values in a small array by one dot product.

    A reduction takes longer to set up. False is inconclusive.
    """
    return (
        values.size < _MAX_QUICK_CHECK_SIZE and float(np.vdot(values, values)) < MAX_SQUARABLE_VALUE
    )


def get_column_names(X: Any) -> list[Any] | None:
    """Return the column names of an eager dataframe X, or None for any other input."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame) else None


def validate_column_weights(column_weights: Any, names: Sequence[Any]) -> FloatArray:
    """Return (n_columns,) weights from a sequence, or from a mapping in which the default is 1."""
    if column_weights is None:
        return np.ones(len(names))
    if hasattr(column_weights, "items"):
        weights_by_name: Mapping[str, Any] = {
            str(name): weight for name, weight in column_weights.items()
        }
        if unknown_names := sorted(set(weights_by_name) - set(map(str, names))):
            raise ValueError(
                f"column_weights names {unknown_names[0]!r}, but X has no such column."
            )
        column_weights = [weights_by_name.get(str(name), 1) for name in names]
    weights = np.array(column_weights, np.float64)
    if weights.shape != (len(names),):
        raise ValueError(
            f"column_weights has shape {weights.shape}, but X has {len(names)} columns. Pass one "
            "weight per column, or a mapping from names to weights."
        )
    if not (is_valid := (weights >= 0) & (weights <= MAX_SQUARABLE_VALUE)).all():
        column = int(is_valid.argmin())
        raise ValueError(
            f"column_weights is {weights[column]} for column {names[column]!r}. Weights must be "
            f"at most {MAX_SQUARABLE_VALUE:g}, and not negative."
        )
    if not weights.any():
        raise ValueError("All column_weights are zero. At least one must be positive.")
    return weights


def create_panel_template(
    panel_class: type[MetricPanels], weights: FloatArray, **settings: Any
) -> MetricPanels:
    """Return a `panel_class` with column `weights` and `settings`, but no rows."""
    column_params = np.zeros((len(weights), 4))
    column_params[:, WEIGHT] = weights
    return panel_class(_EMPTY_PANELS, column_params, None, math.fsum(weights.tolist()), **settings)


def fit_numeric_metric(
    values: FloatArray, has_missing: bool, name: str, weights: FloatArray
) -> FittedMetric:
    """Fit the native metric `name`. `weights` must be positive, and act as SciPy's `w` does."""
    if name in ("euclidean", "sqeuclidean"):
        fitted_metric = _fit_euclidean(values, weights, takes_root=name == "euclidean")
    elif name in ANGULAR_METRICS:
        _check_rows_have_direction(values, name)
        should_center = name == "correlation"
        encode = partial(
            _encode_directions,
            weights=weights,
            should_center=should_center,
            has_missing=has_missing,
        )
        if has_missing:
            return FittedMetric(
                encode,
                create_panel_template(PairwiseCompleteCosine, weights, is_mean=should_center),
            ).allow_missing()
        # |a - b|^2 / 2 preserves the small distances that cancel in 1 - a.b.
        return FittedMetric(encode, create_panel_template(SquaredEuclidean, weights, factor=0.5))
    elif name == "manhattan":
        fitted_metric = FittedMetric(
            np.asarray, create_panel_template(Manhattan, weights, is_sum=True)
        )
    elif name == "chebyshev":
        fitted_metric = FittedMetric(np.asarray, create_panel_template(Chebyshev, weights))
    elif name == "hamming":
        fitted_metric = FittedMetric(
            np.asarray, create_panel_template(Hamming, weights, is_mean=True)
        )
    else:
        encode = partial(_encode_presence, weights=weights)
        return FittedMetric(
            encode, create_panel_template(Jaccard, weights, is_mean=True)
        ).allow_missing()
    return fitted_metric.allow_missing() if has_missing else fitted_metric


def _compute_max_magnitude(values: FloatArray) -> float:
    """Return the largest absolute value, ignoring NaN, or 0 if there is none."""
    return float(
        max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))
    )


def _fit_euclidean(values: FloatArray, weights: FloatArray, takes_root: bool) -> FittedMetric:
    """Fit the Euclidean metric, or its square, rescaling values whose squares would underflow."""
    scale = 1.0
    may_be_tiny = takes_root and not abs(values[0, 0]) > MIN_SAFE_MAGNITUDE
    if may_be_tiny and 0 < (max_magnitude := _compute_max_magnitude(values)) < MIN_SAFE_MAGNITUDE:
        scale = 2.0 ** (math.frexp(max_magnitude)[1] - 1)
    if scale == 1 and weights.tolist().count(1.0) == len(weights):
        return _get_unweighted_euclidean(len(weights), takes_root)
    panel_template = create_panel_template(
        SquaredEuclidean, weights, is_sum=True, takes_root=takes_root, factor=scale
    )
    if _compute_max_magnitude(values) / scale * math.sqrt(weights.max()) > MAX_SQUARABLE_VALUE:
        raise_invalid_value_error(ArrayDataset(values))
    # The rounding error of scaling is proportional to magnitude, so subtract any offset first.
    origin = np.nan_to_num(np.fmin.reduce(values)) / scale
    return FittedMetric(
        partial(_rescale_columns, scale=scale, origin=origin, column_scales=np.sqrt(weights)),
        panel_template,
    )


@lru_cache(8)  # Construction time is significant for a small table.
def _get_unweighted_euclidean(n_columns: int, takes_root: bool) -> FittedMetric:
    panel_template = create_panel_template(
        SquaredEuclidean, np.ones(n_columns), is_sum=True, takes_root=takes_root
    )
    return FittedMetric(np.asarray, panel_template)


def _rescale_columns(
    values: FloatArray, scale: float, origin: FloatArray, column_scales: FloatArray
) -> FloatArray:
    """Return `(values / scale - origin) * column_scales`."""
    return (values / scale - origin) * column_scales


def _encode_presence(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Map nonzero `values` to their column's weight and zeros to _ABSENT_CODE. NaN stays."""
    return np.where(np.isnan(values), np.nan, np.where(values != 0, weights, _ABSENT_CODE))


def _compute_row_extents(values: FloatArray, should_center: bool) -> tuple[FloatArray, FloatArray]:
    """Return each row's origin (its minimum if `should_center`, else 0) and largest deviation."""
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    return (low, high - low) if should_center else (np.zeros_like(low), np.maximum(high, -low))


def _check_rows_have_direction(values: FloatArray, name: str) -> None:
    """Raise InvalidRowError on an all-zero row, or a constant row if `name` is "correlation"."""
    _, extents = _compute_row_extents(values, should_center=name == "correlation")
    if (is_degenerate := extents == 0).any():
        description = "all zeros" if name == "cosine" else "constant"
        raise InvalidRowError(
            f"Row {get_original_row_number(is_degenerate.argmax())} is {description}, so it has "
            f"no {name} distance to any other row. Remove it, or use another metric."
        )


def _encode_directions(
    values: FloatArray, weights: FloatArray, should_center: bool, has_missing: bool
) -> FloatArray:
    """Return the rows, centered if `should_center`, times sqrt(`weights`), at unit length.

    If `has_missing`, only shift and scale them to a safe magnitude: the norms depend on the pair.
    """
    origins, extents = _compute_row_extents(values, should_center)
    transformed_rows = values - origins[:, None]
    transformed_rows /= np.where(extents > 0, extents, np.nan)[:, None]
    if has_missing:
        return transformed_rows
    # Unlike BLAS, einsum gives a row the same sum at any position in the table.
    if should_center:
        transformed_rows -= (np.einsum("ij,j->i", transformed_rows, weights) / weights.sum())[
            :, None
        ]
    transformed_rows *= np.sqrt(weights)
    return normalize_rows(transformed_rows).values
