"""The list of clustering methods, and the selection of one for a table."""

from collections.abc import Sequence

from covey._text import format_list
from covey.analysis.methods.base import ClusteringMethod
from covey.analysis.methods.gaussian_mixture import GaussianMixtureMethod
from covey.analysis.methods.hdbscan import HDBSCANMethod
from covey.analysis.methods.hierarchical import HierarchicalMethod
from covey.analysis.methods.kmeans import KMeansMethod
from covey.analysis.methods.kmedoids import KMedoidsMethod
from covey.analysis.methods.latent_classes import LatentClassMethod
from covey.analysis.preprocess import PreprocessedTable
from covey.dataset.parameter_validation import check_choice
from covey.distance.metrics import resolve_metric_name
from covey.mixture.sparse_levels import find_unrelated_columns
from covey.table.schema import ColumnSchema, Kind

_FAMILIES: tuple[type[ClusteringMethod], ...] = (
    KMeansMethod,
    KMedoidsMethod,
    LatentClassMethod,
    GaussianMixtureMethod,
    HierarchicalMethod,
    HDBSCANMethod,
)

METHODS = {name: family for family in _FAMILIES for name in family.titles}
TREE_METHODS = tuple(name for name, family in METHODS.items() if family.builds_tree)
WARD = HierarchicalMethod("ward", reason="which favours compact clusters")
_ALIASES = {alias: name for family in _FAMILIES for alias, name in family.aliases.items()}
_MIN_LATENT_CLASS_COLUMNS = 3  # Fewer columns cannot identify latent classes.


def resolve_method(
    name: str, metric: str | None, preprocessed: PreprocessedTable, *, needs_tree: bool = False
) -> ClusteringMethod:
    """Resolve the method `name`, including "auto", and check that it supports `metric`."""
    name, resolved_metric = _resolve_method_name(name, needs_tree), _resolve_metric(metric)
    if resolved_metric == "precomputed":
        raise ValueError("To build a tree from a matrix of distances, run: covey tree --distances.")
    if name == "auto":
        return _select_default_method(metric and resolved_metric, preprocessed, needs_tree)
    method = METHODS[name](name, resolved_metric)
    _check_metric(method, f"the {resolved_metric} metric")
    return method


def resolve_matrix_method(name: str) -> HierarchicalMethod:
    """Resolve the method `name`, including "auto", for a tree of precomputed distances."""
    if (name := _resolve_method_name(name, needs_tree=True)) == "auto":
        return _create_average_linkage("precomputed")
    method = HierarchicalMethod(name, "precomputed")
    _check_metric(method, "precomputed distances")
    return method


def is_tree_requested(name: str, metric: str | None) -> bool:
    """Return whether `resolve_method` will select a tree, without reading any rows."""
    if (name := _resolve_method_name(name, needs_tree=False)) == "auto":
        return not KMeansMethod("kmeans").supports_metric(_resolve_metric(metric))
    return METHODS[name].builds_tree


def is_selection_requested(name: str, metric: str | None) -> bool:
    """Return whether `explore` should weigh other methods against that of `resolve_method`."""
    return _resolve_method_name(name, needs_tree=False) == "auto" and not metric


def find_latent_class_alternative(preprocessed: PreprocessedTable) -> LatentClassMethod | None:
    """Return latent classes if enough columns are unordered categories to identify them."""
    schema = preprocessed.encoding.schema
    categories = {column.name for column in schema.columns if not column.kind.is_quantitative}
    if len(categories) < _MIN_LATENT_CLASS_COLUMNS:
        return None
    unrelated = find_unrelated_columns(preprocessed.table, schema, preprocessed.weights)
    if len(categories.difference(unrelated)) < _MIN_LATENT_CLASS_COLUMNS:
        return None
    return LatentClassMethod("latent-classes", shared_columns=unrelated)


def _resolve_method_name(name: str, needs_tree: bool) -> str:
    """Return "auto" or the canonical method for `name`, resolving case and aliases.

    Raise if it is unknown or, with `needs_tree`, builds no tree.
    """
    name = str(name).lower().replace("_", "-").replace(" ", "-")
    allowed = ("auto", *(TREE_METHODS if needs_tree else METHODS))
    return check_choice("method", _ALIASES.get(name, name), allowed)


def _resolve_metric(metric: str | None) -> str:
    """Return the canonical name of `metric`, which defaults to "euclidean"."""
    return str(resolve_metric_name(metric or "euclidean"))


def _check_metric(method: ClusteringMethod, metric_phrase: str) -> None:
    """Raise ValueError, citing `metric_phrase`, if `method` does not support its own metric."""
    if not method.supports_metric(method.metric):
        raise ValueError(
            f"The method {method.name!r} cannot use {metric_phrase}. Choose average, complete, "
            "weighted, single or diana, which can."
        )


def _create_average_linkage(metric: str) -> HierarchicalMethod:
    return HierarchicalMethod("average", metric, "which suits any distance")


def _select_default_method(
    metric: str | None, preprocessed: PreprocessedTable, needs_tree: bool
) -> ClusteringMethod:
    """Return the method that "auto" resolves to."""
    if metric:
        method = WARD if needs_tree else KMeansMethod("kmeans", metric, "which takes this metric")
        return method if method.supports_metric(metric) else _create_average_linkage(metric)
    if needs_tree:
        return WARD
    schema, reason = preprocessed.encoding.schema, "since most of the columns are numbers"
    if not _is_half_or_more_categorical(schema.columns):
        return KMeansMethod("kmeans", reason=reason)
    if len(schema.columns) < _MIN_LATENT_CLASS_COLUMNS:
        return KMeansMethod("kmeans", reason="since there are too few columns for latent classes")

    class_reason = "since at least half of the columns are categories"
    if any(column.kind == Kind.MULTI_SELECT for column in schema.columns):
        class_reason = "since it finds which options of a multi-select question go together"
    unrelated = find_unrelated_columns(preprocessed.table, schema, preprocessed.weights)
    other_columns = [column for column in schema.columns if column.name not in unrelated]
    if not unrelated or not other_columns:
        return LatentClassMethod("latent-classes", reason=class_reason)
    names = f"{format_list(unrelated)} (many levels, and little relation to the other columns)"
    if not _is_half_or_more_categorical(other_columns):
        return KMeansMethod("kmeans", reason=f"{reason}, apart from {names}")
    class_reason += f"; the classes do not depend on {names}"
    return LatentClassMethod("latent-classes", reason=class_reason, shared_columns=unrelated)


def _is_half_or_more_categorical(columns: Sequence[ColumnSchema]) -> bool:
    """Return whether half of the questions are unordered, or a quarter with a multi-select one.

    Distances give a multi-select question too little weight for k-means to find its patterns.
    """
    kinds = {column.question_key: column.kind for column in columns}.values()
    factor = 4 if Kind.MULTI_SELECT in kinds else 2
    return factor * sum(not kind.is_quantitative for kind in kinds) >= len(kinds)
