import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from covey import PCA, LinearDiscriminantAnalysis


@parametrize_with_checks([PCA(2), LinearDiscriminantAnalysis()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline():
    X, y = load_wine(return_X_y=True)
    grid = {"pca__n_components": [1, 6], "lineardiscriminantanalysis__shrinkage": [None, "auto"]}
    pipeline = make_pipeline(PCA(standardize=True), LinearDiscriminantAnalysis())
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, y)
    assert search.best_params_["pca__n_components"] == 6
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("estimator", [PCA, LinearDiscriminantAnalysis])
def test_dataframe_input_and_output(estimator, library):
    X, y = load_wine(return_X_y=True, as_frame=True)
    fitted = estimator(n_components=2).set_output(transform=library)
    scores = fitted.fit_transform(X, y)
    assert type(scores).__module__.startswith(library)
    assert list(scores.columns) == [f"{estimator.__name__.lower()}{i}" for i in range(2)]
    assert np.array_equal(scores, fitted.transform(X))
    with pytest.raises(ValueError, match="feature names"):
        fitted.transform(X[X.columns[::-1]])
