"""Properties common to every figure."""

import json
import re

import numpy as np
import polars as pl
import pytest
from plotly.graph_objects import Figure

import covey
from covey import plot
from tests.plot.helpers import (
    get_notes,
    iter_strings,
    make_balanced_linkage,
    make_blobs,
    strip_markup,
)
from tests.support import run_python

MARKUP_STRINGS = ["</script><b>", "<a href=x>y</a>", "%{x}", "$x$", "&amp;"]


class FigureInputs:
    """A table, and the models fitted to it that the figures take."""

    def __init__(self, n_rows, n_columns, n_clusters, texts=None):
        X, self.labels = make_blobs(n_rows, n_columns, n_clusters)
        columns = texts or [f"column {index}" for index in range(n_columns)]
        self.X = pl.DataFrame(X, schema=columns)
        self.names = texts and texts[:n_clusters]
        self.row_names = texts and np.resize(texts, n_rows)
        self.mixed = self.X.with_columns(
            pl.first().shift(1), level=np.resize(texts or ["a", "b", "c"], n_rows)
        )
        self.tree = covey.Tree(make_balanced_linkage(n_rows))
        self.pca = covey.PCA().fit(self.X)
        self.lda = covey.LinearDiscriminantAnalysis().fit(self.X, self.labels)
        self.X_2d = self.X[:, :2]
        self.silhouette_values = np.sin(np.arange(n_rows))
        self.k = n_clusters


FIGURE_ARGUMENTS = {
    "biplot": lambda case: (
        (case.pca, case.X, case.labels),
        {"names": case.names, "row_names": case.row_names},
    ),
    "clustered_heatmap": lambda case: (
        (case.X, case.tree),
        {"labels": case.labels, "names": case.names, "row_names": case.row_names},
    ),
    "clusters": lambda case: (
        (case.X_2d, case.labels),
        {"names": case.names, "row_names": case.row_names},
    ),
    "confusion": lambda case: (
        (case.mixed["level"], case.labels),
        {"names": case.names, "axis_names": case.X.columns[:2]},
    ),
    "correlations": lambda case: ((case.mixed,), {}),
    "covariances": lambda case: ((case.mixed,), {}),
    "decision_regions": lambda case: (
        (covey.LinearDiscriminantAnalysis().fit(case.X_2d, case.labels), case.X_2d, case.labels),
        {"names": case.names},
    ),
    "dendrogram": lambda case: (
        (case.tree,),
        {"n_clusters": case.k, "names": case.names, "row_names": case.row_names},
    ),
    "explained_variance": lambda case: ((case.pca,), {}),
    "histograms": lambda case: ((case.mixed, case.labels), {"names": case.names}),
    "k_curves": lambda case: ((covey.choose_k(make_blobs(60)[0], range(1, 6)),), {}),
    "loadings": lambda case: ((case.pca,), {}),
    "missing_cells": lambda case: ((case.mixed,), {}),
    "pairs": lambda case: ((case.X, case.labels), {"names": case.names}),
    "pca_beside_lda": lambda case: (
        (case.pca, case.lda, case.X, case.labels),
        {"names": case.names},
    ),
    "profiles": lambda case: ((covey.profile(case.mixed, case.labels),), {}),
    "scores": lambda case: (
        (case.pca, case.X, case.labels),
        {"names": case.names, "row_names": case.row_names},
    ),
    "silhouettes": lambda case: ((case.silhouette_values, case.labels), {"names": case.names}),
    "splits": lambda case: (
        ([case.labels // 2, case.labels, np.roll(case.labels, 1)],),
        {"names": case.names},
    ),
}
DOWNSAMPLED_FIGURES = [
    *("biplot", "clustered_heatmap", "clusters", "decision_regions", "dendrogram", "pairs"),
    *("pca_beside_lda", "scores", "silhouettes"),
]
COLORED_FIGURES = [*DOWNSAMPLED_FIGURES, "histograms", "profiles", "splits"]


def draw_figure(name, case, **extra_options):
    arguments, options = FIGURE_ARGUMENTS[name](case)
    return getattr(plot, name)(*arguments, **options, **extra_options)


@pytest.fixture(scope="module")
def markup_case():
    return FigureInputs(40, 5, 5, MARKUP_STRINGS)


@pytest.fixture(scope="module")
def twelve_cluster_case():
    return FigureInputs(72, 3, 12)


@pytest.fixture(scope="module", params=[(60_000, 6, 30), (300, 200, 2)], ids=["long", "wide"])
def large_case(request):
    return FigureInputs(*request.param)


def test_every_figure_is_covered():
    assert {*FIGURE_ARGUMENTS, "cluster_color"} == set(plot.__all__)


@pytest.mark.parametrize("name", FIGURE_ARGUMENTS)
def test_figure_is_valid_without_fixed_width_or_webgl(name, markup_case):
    figure = draw_figure(name, markup_case)
    validated = Figure(json.loads(figure.to_json()))
    assert validated.layout.width is None
    assert {trace.type for trace in validated.data} <= {"scatter", "bar", "heatmap"}


@pytest.mark.parametrize("name", FIGURE_ARGUMENTS)
def test_user_text_is_escaped(name, markup_case):
    figure = draw_figure(name, markup_case, title=" ".join(MARKUP_STRINGS))
    assert strip_markup(figure.layout.title.text).startswith(" ".join(MARKUP_STRINGS))
    for text in iter_strings(figure.to_dict()):
        assert not re.search(r"</script|<a |\$|&amp;(?!amp;|am?p?…)|^%\{x\}$", text), text
    # An unescaped name would add placeholders to a template, relative to the baseline.
    baseline = draw_figure(name, FigureInputs(40, 5, 5, ["p", "q", "r", "s", "t"]))
    assert figure.to_json().count("%{") == baseline.to_json().count("%{")


@pytest.mark.parametrize("name", FIGURE_ARGUMENTS)
def test_large_input_gives_small_figure_with_sampling_note(name, large_case):
    figure = draw_figure(name, large_case)
    assert len(figure.to_json()) < 400_000
    if name in DOWNSAMPLED_FIGURES and len(large_case.labels) > 10_000:
        assert re.search("random|Folded|averaged|ranks", get_notes(figure))


@pytest.mark.parametrize("name", COLORED_FIGURES)
def test_cluster_colors_are_consistent_across_figures(name, twelve_cluster_case):
    colors = {}
    for trace in draw_figure(name, twelve_cluster_case).data:
        if label := re.match(r"(?:Cluster |Class )?(\d+)(:|$)", trace.name or ""):
            color = trace.marker.color or trace.line.color
            if color:
                colors.setdefault(int(label[1]), set()).add(color)
    assert colors == {label: {plot.cluster_color(label)} for label in range(12)}


@pytest.mark.parametrize("name", ["clusters", "pairs", "clustered_heatmap"])
def test_figure_is_deterministic(name):
    case = FigureInputs(5000, 3, 2)
    assert draw_figure(name, case).to_json() == draw_figure(name, case).to_json()


def test_figure_supports_plotly_update_methods(twelve_cluster_case):
    figure = draw_figure("clusters", twelve_cluster_case)
    figure.update_layout(xaxis_title="Across").update_traces(marker_size=3)
    assert figure.to_dict()["layout"]["xaxis"]["title"]["text"] == "Across"
    with pytest.raises(ValueError, match="opacity"):
        figure.update_traces(opacity=7)


def test_plotting_does_not_load_plotly_express_or_templates():
    code = """
        import sys
        from covey import plot
        from plotly.io import templates
        plot.histograms({"a": [1.0, 2.0, 4.0]}).to_json()
        print("plotly.express" in sys.modules, type(templates._templates["plotly"]).__name__)
    """
    assert run_python(code) == "False object"
