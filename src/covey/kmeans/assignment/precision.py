"""Decides, during a run, whether a block's prefilter reads int16 rows or float32."""

from covey.dataset.array import Matrix
from covey.kmeans.kernels.centers import CenterSet
from covey.kmeans.kernels.float32 import PackedRows
from covey.kmeans.kernels.int16_per_row import MAX_QUANTIZED_COLUMNS, quantize_rows
from covey.kmeans.plan import LloydPlan, Precision

_READ_COST = 16  # of one element, in float32 multiply-adds


class QuantizationPolicy:
    """Quantizes a block once its float32 searches have cost as much as quantization does.

    If int16 leaves too many rows ambiguous, the block returns to float32 for the rest of the run.
    """

    def __init__(self, plan: LloydPlan) -> None:
        self._plan = plan
        self._may_quantize = plan.precision is Precision.INT16
        self._quantized_rows: PackedRows | None = None
        self._float32_work = self._n_searched = self._n_ambiguous = 0

    def quantize_if_amortized(
        self, values: Matrix, centers: CenterSet, n_active: int
    ) -> PackedRows | None:
        """Return the quantized rows for a search of `n_active` rows, or None to use float32.

        Adds that search to the float32 work, and quantizes and caches `values` once the work
        reaches the cost of doing so. The scale of `centers.transform` must not change between
        calls.
        """
        transform, (n_rows, n_columns) = centers.transform, values.shape
        if not (transform and self._may_quantize and n_columns <= MAX_QUANTIZED_COLUMNS):
            return None
        if quantized_rows := self._quantized_rows:
            origin = quantized_rows.transform.origin
            # A transform that is sent to a worker is a copy.
            if origin is transform.origin or (origin == transform.origin).all():
                return quantized_rows
        self._float32_work += n_active * (len(centers.positions) + _READ_COST)
        if self._float32_work >= self._plan.quantization_cost * n_rows:
            self._quantized_rows = quantize_rows(values, transform)
        return self._quantized_rows

    def record_search(self, n_searched: int, n_ambiguous: int) -> None:
        """Count an int16 search, and stop quantizing if the ambiguous fraction is too high.

        `n_searched` and `n_ambiguous` may be in any common unit. Does nothing without quantized
        rows.
        """
        if not self._quantized_rows:
            return
        self._n_searched += n_searched
        self._n_ambiguous += n_ambiguous
        if self._n_ambiguous / max(self._n_searched, 1) > self._plan.max_int16_ambiguity:
            self._may_quantize, self._quantized_rows = False, None
