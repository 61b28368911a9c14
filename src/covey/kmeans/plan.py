"""Selects the execution path of a k-means fit from the shape of its input.

The thresholds here affect speed, and comments name the benchmark shapes that they serve. Every
`LloydPlan` gives the same labels. The search may find another optimum under another `KMeansPlan`.
"""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from covey.dataset.array import ArrayDataset, Dataset
from covey.kmeans.kernels.centers import should_use_prefilter
from covey.kmeans.kernels.float32 import CENTER_UNROLL
from covey.kmeans.kernels.int16_per_row import can_quantize
from covey.kmeans.settings import KMeansSettings
from covey.runtime.memory import get_available_bytes
from covey.runtime.simd.vector import round_up

# Blocks. A pass with fewer multiply-adds than this ends before a second thread would start.
_MIN_PARALLEL_WORK = 1 << 24
# Up to these, the fused loop is faster than two threads with a call per block (9k x 16, k=30).
_MAX_FUSED_WORK, _MAX_FUSED_ELEMENTS = 1 << 26, 1 << 20
_SPARSE_ENTRY_COST = 4  # in dense elements
_DEFAULT_ENTRIES_PER_ROW = 50  # assumed for sparse data that is not in memory

# Brute force: the multiply-adds per row up to which bounds cost more than they save (1M x 3, k=16).
_MAX_BRUTE_FORCE_WORK = 300
_HAMERLY_BYTES_PER_ROW = 8  # An int16 copy of at most this size needs no extra memory.

# Yinyang (100k x 128, k=1000). Gathering a row must be cheap relative to searching one group.
_MIN_CENTERS_PER_GROUP, _MIN_WORK_PER_GROUP = 16, 4096
_MIN_GROUPS, _MAX_GROUPS = 4, 44
_UNPRUNED_ITERATIONS = 3  # Centers move too far in these for the bounds to prune.
_BYTES_PER_GROUP_BOUND = 5

# The sample: enough rows to rank local optima, and more if that is cheap relative to a full pass.
_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 8000, 150
_MAX_OVERSAMPLED_ROWS, _OVERSAMPLED_ROWS_PER_CLUSTER = 50_000, 400
_OVERSAMPLED_ELEMENTS = 150_000  # In low dimensions, a small sample cannot rank close optima.
_MIN_PILOT_ROWS, _PILOT_DIVISOR = 32, 5
_THOROUGH_SEARCH_RATIO = 16  # dataset rows per sample row, from which a longer search is cheap
_MIN_DENSITY_TO_DENSIFY = 1 / 32

# PCA reduction (60k x 784, k=10). In sparse data, each frequent column takes one axis.
_DENSE_AXES_PER_CLUSTER, _SPARSE_AXES_PER_CLUSTER, _OVERSAMPLING_AXES = 1.25, 2, 16
# Costs of searching a sparse entry and of a center's column per pass, in reduced elements.
_REDUCED_ENTRY_COST, _REDUCED_COLUMN_COST = 32, 300
_MIN_COLUMNS_PER_AXIS, _MIN_REDUCED_ELEMENTS = 2.5, 1 << 16

# The grid coreset (1M x 3, k=16).
_MAX_GRID_COLUMNS, _MIN_GRID_ROWS, _MIN_GRID_ROWS_PER_CLUSTER = 4, 16_000, 500

# Random swap (150 x 4, k=3). With more centers, a swap seldom selects the one to remove.
_MAX_SWAP_CLUSTERS = 8
_MIN_SWAPS, _MAX_SWAPS = 4, 16  # per center
_TARGET_SWAP_WORK, _MAX_SWAP_WORK = 1_200_000, 4_000_000  # multiply-adds per iteration, all swaps

# A fit may take twice its input plus 100 MB. Copies that only save time get this much of it.
_OPTIONAL_INPUT_FRACTION, _OPTIONAL_FIXED_BYTES = 1.5, 50e6


class AssignmentMethod(StrEnum):
    """How a pass selects the rows and centers to search."""

    BRUTE_FORCE = "brute force"  # all of them, on an int16 copy with one global scale
    HAMERLY = "Hamerly"  # one bound per row
    YINYANG = "Yinyang"  # one bound per row and center group


class Precision(StrEnum):
    """The lowest precision in which Hamerly and Yinyang prefilter. float64 decides near-ties."""

    FLOAT64 = "float64"  # no prefilter at all, which implies Hamerly or the fused loop
    FLOAT32 = "float32"
    INT16 = "int16"  # with a scale per row; float32 until the copy is amortized


@dataclass(frozen=True)
class LloydPlan:
    """The path of Lloyd's algorithm. Sparse rows always use Hamerly in float64."""

    assignment: AssignmentMethod = AssignmentMethod.HAMERLY
    precision: Precision = Precision.FLOAT32
    # Applies to data in one dense block. `assignment` then serves the runs that the loop rejects.
    use_fused_loop: bool = False
    group_size: int = CENTER_UNROLL  # centers per Yinyang group; a multiple of CENTER_UNROLL
    quantization_cost: float = 80  # of one element of the int16 copy, in float32 multiply-adds
    # Fractions of ambiguous rows above which a block falls back to Hamerly, and to float32.
    max_brute_force_ambiguity: float = 0.2
    max_int16_ambiguity: float = 0.4  # int16 halves the search time, and these rows are repeated.

    def __str__(self) -> str:
        is_brute_force = self.assignment is AssignmentMethod.BRUTE_FORCE
        description = (
            f"{self.assignment} in {Precision.INT16 if is_brute_force else self.precision}"
        )
        return f"fused loop, else {description}" if self.use_fused_loop else description


@dataclass(frozen=True)
class SearchPlan:
    """The path of the search for centers. A stage that the values do not support is skipped."""

    lloyd: LloydPlan
    is_thorough: bool = False  # tighter tolerances and more cycles
    densify_sample: bool = False
    reduced_dimension: int = 0  # number of principal axes to search on, or 0 for all columns
    use_grid_coreset: bool = False
    allow_random_swap: bool = False  # instead of breathing, if `count_swaps` finds few enough rows

    def __str__(self) -> str:
        options = {
            "thorough": self.is_thorough,
            "dense sample": self.densify_sample,
            f"{self.reduced_dimension} principal axes": self.reduced_dimension,
            "grid coreset": self.use_grid_coreset,
            "random swap if tiny": self.allow_random_swap,
        }
        return "; ".join([str(self.lloyd), *(name for name, is_set in options.items() if is_set)])


@dataclass(frozen=True)
class KMeansPlan:
    """Every choice of path in a fit."""

    lloyd: LloydPlan  # of the final run, on all rows
    search: SearchPlan | None  # None if the initial centers are not refined
    sample_size: int  # approximate rows for initialization and search; 0 if neither runs
    gather_rows: bool  # whether to read all rows into memory at once, as one block if they are few
    cache_converted_blocks: bool  # dataframe, integer, column-major or cosine rows

    def __str__(self) -> str:
        storage = "cached blocks" if self.cache_converted_blocks else "blocks read on each pass"
        return (
            f"plan: {'rows gathered in memory' if self.gather_rows else storage}, "
            f"sample size {self.sample_size}\n"
            f"search plan: {self.search or 'none'}\n"
            f"lloyd plan: {self.lloyd}"
        )


def select_plan(dataset: Dataset, settings: KMeansSettings) -> KMeansPlan:
    """Return the plan with the lowest estimated time for fitting `dataset` with `settings`."""
    n_rows, n_columns, n_clusters = dataset.n_rows, dataset.n_columns, settings.n_clusters
    sample_size = 0
    if settings.refine or isinstance(settings.init, str):
        sample_size = settings.n_sampled or _select_sample_size(dataset, n_clusters)
    is_single_block = should_use_single_block(dataset, n_clusters)
    is_in_memory = isinstance(dataset, ArrayDataset)
    gather_rows = is_single_block or not (is_in_memory or is_sampled(n_rows, sample_size))

    # The optional copies, in order of the time that they save per byte.
    optional_bytes = 0 if dataset.is_sparse else 2 * n_rows * n_columns
    may_quantize = _fits_in_memory(dataset, optional_bytes)
    optional_bytes *= may_quantize
    group_size = _select_group_size(n_clusters, n_columns)
    if group_size and not dataset.is_sparse and settings.max_iter > _UNPRUNED_ITERATIONS:
        bound_bytes = _BYTES_PER_GROUP_BOUND * n_rows * -(-n_clusters // group_size)
        if _fits_in_memory(dataset, optional_bytes + bound_bytes):
            optional_bytes += bound_bytes
        else:
            group_size = 0
    else:
        group_size = 0
    converted_bytes = _count_converted_bytes(dataset, settings.metric)
    cache_blocks = is_in_memory and (
        not converted_bytes or _fits_in_memory(dataset, optional_bytes + converted_bytes)
    )

    lloyd = LloydPlan(precision=Precision.FLOAT64)
    if not dataset.is_sparse:
        lloyd = _select_lloyd_plan(
            n_rows, n_columns, n_clusters, is_single_block, may_quantize, group_size
        )
    search = _select_search_plan(dataset, settings, sample_size) if settings.refine else None
    return KMeansPlan(lloyd, search, sample_size, gather_rows, cache_blocks)


def _select_lloyd_plan(
    n_rows: int,
    n_columns: int,
    n_clusters: int,
    use_fused_loop: bool,
    may_quantize: bool = True,
    group_size: int = 0,
) -> LloydPlan:
    """Return the plan for dense rows. A `group_size` of 0 excludes Yinyang."""
    if not should_use_prefilter(n_rows, n_clusters, n_columns):
        return LloydPlan(AssignmentMethod.HAMERLY, Precision.FLOAT64, use_fused_loop)
    precision = Precision.INT16 if may_quantize and can_quantize(n_columns) else Precision.FLOAT32
    if group_size:
        return LloydPlan(AssignmentMethod.YINYANG, precision, use_fused_loop, group_size)
    # The constants are the costs of loading a value and of ranking a center, in multiply-adds.
    is_cheap = (n_clusters + 2) * (n_columns + 5) <= _MAX_BRUTE_FORCE_WORK
    if is_cheap and (may_quantize or 2 * n_columns <= _HAMERLY_BYTES_PER_ROW):
        return LloydPlan(AssignmentMethod.BRUTE_FORCE, precision, use_fused_loop)
    return LloydPlan(AssignmentMethod.HAMERLY, precision, use_fused_loop)


def _select_search_plan(dataset: Dataset, settings: KMeansSettings, sample_size: int) -> SearchPlan:
    """Return the Lloyd plan and the optional stages for a search on the sample of `dataset`."""
    n_clusters, is_euclidean = settings.n_clusters, settings.metric == "euclidean"
    has_sample = is_sampled(dataset.n_rows, sample_size)
    n_rows, n_columns = sample_size if has_sample else dataset.n_rows, dataset.n_columns
    n_axes = 0
    if isinstance(settings.init, str):
        n_axes = _select_reduced_dimension(dataset, n_rows, n_clusters)
    return SearchPlan(
        # The runs of a search are too short to amortize Yinyang's groups.
        _select_lloyd_plan(n_rows, n_axes or n_columns, n_clusters, use_fused_loop=True),
        is_thorough=dataset.n_rows >= _THOROUGH_SEARCH_RATIO * n_rows,
        densify_sample=dataset.is_sparse
        and is_euclidean
        and n_rows * n_columns <= _MAX_FUSED_ELEMENTS
        and _estimate_entries_per_row(dataset) + 8 >= _MIN_DENSITY_TO_DENSIFY * n_columns,
        reduced_dimension=n_axes,
        use_grid_coreset=has_sample
        and is_euclidean
        and not dataset.is_sparse
        and n_columns <= _MAX_GRID_COLUMNS
        and n_rows >= max(_MIN_GRID_ROWS, _MIN_GRID_ROWS_PER_CLUSTER * n_clusters),
        allow_random_swap=is_euclidean and 1 < n_clusters <= _MAX_SWAP_CLUSTERS,
    )


def _select_group_size(n_clusters: int, n_columns: int) -> int:
    """Return the centers per Yinyang group, or 0 if one bound per row is as effective."""
    group_size = max(
        _MIN_CENTERS_PER_GROUP, _MIN_WORK_PER_GROUP // n_columns, -(-n_clusters // _MAX_GROUPS)
    )
    group_size = round_up(group_size, CENTER_UNROLL)
    return group_size if n_clusters >= _MIN_GROUPS * group_size else 0


def _select_sample_size(dataset: Dataset, n_clusters: int) -> int:
    """Return the default row count of the search sample, which may exceed `dataset.n_rows`."""
    oversampled_size = max(
        dataset.n_rows // 64,
        min(_OVERSAMPLED_ROWS_PER_CLUSTER * n_clusters, dataset.n_rows // 5),
        min(_OVERSAMPLED_ELEMENTS // dataset.n_columns, dataset.n_rows // 20),
    )
    return max(
        _MIN_SAMPLE_ROWS,
        _SAMPLE_ROWS_PER_CLUSTER * n_clusters,
        min(oversampled_size, _MAX_OVERSAMPLED_ROWS),
    )


def _select_reduced_dimension(dataset: Dataset, n_sample_rows: int, n_clusters: int) -> int:
    """Return the number of axes, or 0 if the reduction would be slower or not fit in memory."""
    width = dataset.n_columns
    if n_clusters == 1 or n_sample_rows * width <= _MIN_REDUCED_ELEMENTS:
        return 0
    axes_per_cluster = _SPARSE_AXES_PER_CLUSTER if dataset.is_sparse else _DENSE_AXES_PER_CLUSTER
    n_axes = round_up(int(axes_per_cluster * n_clusters) + _OVERSAMPLING_AXES, 16)
    if dataset.is_sparse:
        # The reduction can change the result, so it must not depend on the available memory.
        if 4 * n_sample_rows * n_axes > _compute_max_optional_bytes(dataset):
            return 0
        entry_cost = _REDUCED_ENTRY_COST * (_estimate_entries_per_row(dataset) + 8)
        width = min(width, entry_cost + _REDUCED_COLUMN_COST * width // n_sample_rows)
    return n_axes if width >= _MIN_COLUMNS_PER_AXIS * n_axes else 0


def is_sampled(n_rows: int, sample_size: int) -> bool:
    """Return whether initialization and search use a sample instead of all `n_rows`."""
    return n_rows > 2 * sample_size


def count_pilot_rows(n_rows: int, sample_size: int) -> int:
    """Return the size of the stratified sample that provides the seeds and the origin."""
    return min(max(_MIN_PILOT_ROWS, sample_size // _PILOT_DIVISOR), n_rows)


def count_swaps(n_rows: int, n_columns: int, n_clusters: int) -> int:
    """Return the number of random swaps on `n_rows` distinct rows, or 0 if breathing is faster."""
    work = n_rows * n_clusters * (n_columns + 8)
    min_swaps, max_swaps = _MIN_SWAPS * n_clusters, _MAX_SWAPS * n_clusters
    if not 0 < min_swaps * work <= _MAX_SWAP_WORK:
        return 0
    return min(max(_TARGET_SWAP_WORK // work, min_swaps), max_swaps)


def should_use_single_block(dataset: Dataset, n_clusters: int) -> bool:
    """Return whether a pass over `dataset` is too short to gain from threads."""
    may_fuse = (
        isinstance(dataset, ArrayDataset)
        and not dataset.is_sparse
        and dataset.n_rows * dataset.n_columns <= _MAX_FUSED_ELEMENTS
    )
    work = dataset.n_rows * estimate_work_per_row(dataset, n_clusters)
    return work < (_MAX_FUSED_WORK if may_fuse else _MIN_PARALLEL_WORK)


def estimate_work_per_row(dataset: Dataset, n_clusters: int) -> int:
    """Return the cost of one row per pass in multiply-adds, including loads and bookkeeping."""
    if not dataset.is_sparse:
        return (dataset.n_columns + 8) * (n_clusters + 16)
    return _SPARSE_ENTRY_COST * (_estimate_entries_per_row(dataset) + 8) * (n_clusters + 16)


def _estimate_entries_per_row(dataset: Dataset) -> int:
    """Return the mean stored elements per row, or a default if `dataset` is not in memory."""
    return (
        dataset.elements_per_row if isinstance(dataset, ArrayDataset) else _DEFAULT_ENTRIES_PER_ROW
    )


def _count_converted_bytes(dataset: Dataset, metric: str) -> int:
    """Return the size of the copy that reading all blocks of an in-memory `dataset` makes."""
    if not isinstance(dataset, ArrayDataset) or not (dataset.is_converted or metric == "cosine"):
        return 0
    row_length = dataset.elements_per_row if dataset.is_sparse else dataset.n_columns
    return dataset.n_rows * row_length * dataset.dtype.itemsize


def _fits_in_memory(dataset: Dataset, n_bytes: int) -> bool:
    """Return whether optional copies of `n_bytes` are within the limit and the available memory."""
    if n_bytes <= _OPTIONAL_FIXED_BYTES or not isinstance(dataset, ArrayDataset):
        return True
    return n_bytes <= min(_compute_max_optional_bytes(dataset), get_available_bytes() / 2)


def _compute_max_optional_bytes(dataset: Dataset) -> float:
    """Return the limit on the total size of the copies of `dataset` that only save time."""
    # A partitioned dataset decides for itself whether it keeps state between passes.
    if not isinstance(dataset, ArrayDataset):
        return np.inf
    values = dataset.values
    if isinstance(values, np.ndarray):
        input_bytes = values.nbytes
    else:
        input_bytes = values.data.nbytes + values.indices.nbytes
    return _OPTIONAL_INPUT_FRACTION * input_bytes + _OPTIONAL_FIXED_BYTES
