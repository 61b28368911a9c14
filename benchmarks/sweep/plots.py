"""Each figure, timed from its data to its JSON. The peer is Plotly Express."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import covey
from benchmarks.case import CONTAINERS, Case
from benchmarks.workload import require
from covey import plot

N_COLUMNS, K = 9, 5
MAX_JSON_BYTES = 400_000


class PlotInputs:
    """A table, and the lazily fitted models and labels that the figures take."""

    def __init__(self, spec):
        self.X, self.X_2d = spec.make_table(N_COLUMNS), spec.make_table(2)
        self.values = np.asarray(self.X, np.float64)

    def fit_labels(self, k):
        return covey.KMeans(k, n_init=1, max_iter=3, refine=False).fit(self.values).labels_

    @cached_property
    def labels(self):
        return self.fit_labels(K)

    @cached_property
    def previous_labels(self):
        return self.fit_labels(K - 1)

    @cached_property
    def labelings(self):
        return [self.previous_labels, self.labels]

    @cached_property
    def pca(self):
        return covey.PCA().fit(self.X)

    @cached_property
    def lda(self):
        return covey.LinearDiscriminantAnalysis().fit(self.X, self.labels)

    @cached_property
    def model_2d(self):
        return covey.KMeans(K, n_init=1, max_iter=3, refine=False).fit(self.X_2d)

    @cached_property
    def tree(self):
        return covey.Tree(covey.linkage(self.values[:, :1], "single"))

    @cached_property
    def profile(self):
        return covey.profile(self.X, self.labels)

    @cached_property
    def choice(self):
        return covey.choose_k(self.values, range(1, 7))

    @cached_property
    def silhouette_values(self):
        return np.tanh(self.values[:, 0] / self.values[:, 0].std())

    @cached_property
    def X_missing(self):
        return np.where(self.values > self.values.mean(axis=0), np.nan, self.values)


class SerializedFigure(NamedTuple):
    figure: Any
    n_bytes: int


def serialize_figure(figure):
    return SerializedFigure(figure, len(figure.to_json()))


def make_case(
    name, arguments, check, plot_with_express=None, *, base_row_count=30_000, takes_table=True
):
    """`arguments` lists `PlotInputs` attributes. "attribute=keyword" passes one by keyword."""
    argument_specs = [argument.partition("=")[::2] for argument in arguments.split()]

    def make_input(spec):
        inputs = PlotInputs(spec)
        positional = [
            getattr(inputs, attribute) for attribute, keyword in argument_specs if not keyword
        ]
        by_keyword = {
            keyword: getattr(inputs, attribute) for attribute, keyword in argument_specs if keyword
        }
        return inputs, positional, by_keyword

    def check_figure(prepared, result, _):
        require(result.n_bytes < MAX_JSON_BYTES, f"the figure takes {result.n_bytes:,} bytes")
        check(prepared[0], result.figure.data)

    def run_peer(prepared):
        import plotly.express

        return serialize_figure(plot_with_express(plotly.express, prepared[0]))

    return Case(
        f"plot.{name}",
        base_row_count,
        make_input,
        lambda prepared: serialize_figure(getattr(plot, name)(*prepared[1], **prepared[2])),
        check_figure,
        {"Plotly Express": run_peer} if plot_with_express else {},
        containers=tuple(CONTAINERS) if takes_table else (),
    )


def require_close(actual, expected):
    tolerance = 1e-5 * np.abs(expected).max()
    is_close = np.shape(actual) == np.shape(expected) and np.allclose(
        actual, expected, 0, tolerance
    )
    require(is_close, "the figure shows other numbers")


def require_points(traces, coordinates, axis="x"):
    point_traces = [
        trace for trace in traces if trace.customdata is not None and (trace.xaxis or "x") == axis
    ]
    rows = np.concatenate([trace.customdata for trace in point_traces])
    require_close(
        np.hstack([[trace.x, trace.y] for trace in point_traces]).T,
        np.asarray(coordinates)[rows, :2],
    )


def check_scores(inputs, traces):
    require_points(traces, inputs.pca.transform(inputs.X))


def check_pca_and_lda(inputs, traces):
    check_scores(inputs, traces)
    require_points(traces, inputs.lda.transform(inputs.X), "x2")


def check_regions(inputs, traces):
    require_points(traces, inputs.X_2d)
    region_trace = traces[0]
    steps = np.arange(len(region_trace.z))
    mesh = np.meshgrid(
        region_trace.x0 + region_trace.dx * steps, region_trace.y0 + region_trace.dy * steps
    )
    offsets = np.stack(mesh, axis=2)[:, :, None] - inputs.model_2d.cluster_centers_
    nearest = np.unique((offsets**2).sum(axis=3).argmin(axis=2), return_inverse=True)[1]
    require((nearest != region_trace.z).mean() < 0.001, "the regions are not the model's")


def check_pairs(inputs, traces):
    point_traces = [trace for trace in traces if trace.xaxis]
    require(
        len({(trace.xaxis, trace.yaxis) for trace in point_traces}) == 10,
        "five columns make ten panels",
    )
    values = inputs.values.astype(np.float32)
    require(np.isin(np.float32(point_traces[0].x), values).all(), "a dot is not a row")


def check_histograms(inputs, traces):
    counts = [
        (trace.y if trace.orientation == "v" else trace.x).sum()
        for trace in traces
        if trace.type == "bar"
    ]
    require_close(np.reshape(counts, (-1, K)), np.tile(np.bincount(inputs.labels), (N_COLUMNS, 1)))


def check_dendrogram(inputs, traces):
    require_close(
        [trace.x.sum() for trace in traces if trace.type == "bar"], np.bincount(inputs.labels)
    )


def check_heatmap(inputs, traces):
    z_scores = (inputs.values - inputs.values.mean(axis=0)) / inputs.values.std(axis=0)
    row_bins = np.array_split(z_scores[inputs.tree.leaf_order()], len(traces[0].z))
    require_close(np.sort(traces[0].z), np.sort([row_bin.mean(axis=0) for row_bin in row_bins]))


def check_profiles(inputs, traces):
    require_close(np.sort(traces[0].z[:, :-1].ravel()), inputs.profile.columns["effect"].sort())


def check_silhouettes(inputs, traces):
    extremes = [(trace.x[1], trace.x[-2]) for trace in traces]
    cluster_values = [inputs.silhouette_values[inputs.labels == cluster] for cluster in range(K)]
    require_close(extremes, [(values.max(), values.min()) for values in cluster_values])


def check_splits(inputs, traces):
    widths = traces[-1].x[-K:]
    require_close(widths / widths.sum(), np.bincount(inputs.labels) / len(inputs.labels))


def check_k_curves(inputs, traces):
    require_close(
        next(trace.y for trace in traces if trace.name == "sse"), inputs.choice.scores["sse"]
    )


def check_loadings(inputs, traces):
    require_close(np.sort(traces[0].z, axis=0), np.sort(inputs.pca.loadings_[:, :5], axis=0))


def check_missing(inputs, traces):
    require_close(traces[0].x, np.sort(np.isnan(inputs.X_missing).mean(axis=0))[::-1])


def compute_crosstab(inputs):
    counts = np.bincount(inputs.previous_labels * K + inputs.labels, minlength=(K - 1) * K)
    return counts.reshape(-1, K)


def to_pandas(inputs):
    import pandas as pd

    return pd.DataFrame(inputs.values)


def plot_express_scatter(px, coordinates, inputs):
    x, y = np.asarray(coordinates)[:, :2].T
    return px.scatter(x=x, y=y, color=inputs.labels.astype(str))


def plot_express_histograms(px, inputs):
    long_frame = to_pandas(inputs).assign(label=inputs.labels).melt("label")
    return px.histogram(
        long_frame, x="value", color="label", facet_col="variable", facet_col_wrap=2
    )


CASES = [
    make_case("biplot", "pca X labels", check_scores),
    make_case("clustered_heatmap", "X tree labels=labels", check_heatmap),
    make_case(
        "clusters",
        "X_2d labels",
        lambda inputs, traces: require_points(traces, inputs.X_2d),
        lambda px, inputs: plot_express_scatter(px, inputs.X_2d, inputs),
    ),
    make_case(
        "confusion",
        "previous_labels labels",
        lambda inputs, traces: require_close(traces[0].customdata, compute_crosstab(inputs)),
        lambda px, inputs: px.imshow(compute_crosstab(inputs), text_auto=True),
        takes_table=False,
    ),
    make_case(
        "correlations",
        "X",
        lambda inputs, traces: require_close(traces[0].z, np.corrcoef(inputs.values.T)),
        lambda px, inputs: px.imshow(to_pandas(inputs).corr(), text_auto=True),
    ),
    make_case(
        "covariances",
        "X",
        lambda inputs, traces: require_close(traces[0].z, np.cov(inputs.values.T)),
        lambda px, inputs: px.imshow(to_pandas(inputs).cov(), text_auto=True),
    ),
    make_case("decision_regions", "model_2d X_2d", check_regions),
    make_case("dendrogram", "tree labels=labels", check_dendrogram, takes_table=False),
    make_case(
        "explained_variance",
        "pca",
        lambda inputs, traces: require_close(traces[0].y, inputs.pca.explained_variance_ratio_),
        lambda px, inputs: px.bar(y=inputs.pca.explained_variance_ratio_),
        takes_table=False,
    ),
    make_case("histograms", "X labels", check_histograms, plot_express_histograms),
    make_case("k_curves", "choice", check_k_curves, base_row_count=300, takes_table=False),
    make_case(
        "loadings",
        "pca",
        check_loadings,
        lambda px, inputs: px.imshow(inputs.pca.loadings_[:, :5], text_auto=True),
        takes_table=False,
    ),
    make_case(
        "missing_cells",
        "X_missing",
        check_missing,
        lambda px, inputs: px.bar(x=np.isnan(inputs.X_missing).mean(axis=0)),
        takes_table=False,
    ),
    make_case(
        "pairs",
        "X labels",
        check_pairs,
        lambda px, inputs: px.scatter_matrix(inputs.values[:, :5], color=inputs.labels.astype(str)),
    ),
    make_case("pca_beside_lda", "pca lda X labels", check_pca_and_lda),
    make_case("profiles", "profile", check_profiles, takes_table=False),
    make_case(
        "scores",
        "pca X labels",
        check_scores,
        lambda px, inputs: plot_express_scatter(px, inputs.pca.transform(inputs.X), inputs),
    ),
    make_case("silhouettes", "silhouette_values labels", check_silhouettes, takes_table=False),
    make_case("splits", "labelings", check_splits, takes_table=False),
]
