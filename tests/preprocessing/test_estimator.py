import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.spatial.distance import pdist
from scipy.stats import skew
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from covey import PCA, TableEncoder
from covey.preprocessing.encoding import SCALINGS
from tests.support import (
    TWO_PAIRS,
    build_reference_table,
    load_reference_cases,
    load_uci_iris,
    make_column,
)

nan = np.nan


def make_customers(n_rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "id": np.arange(n_rows),
            "age": rng.normal(40, 10, n_rows).round(),
            "spend": rng.lognormal(5, 1.2, n_rows),
            "city": rng.choice(["Bern", "Lima", "Oslo"], n_rows),
            "member": rng.random(n_rows) < 0.3,
            "size": pl.Series(rng.choice(["S", "M", "L"], n_rows), dtype=pl.Enum(["S", "M", "L"])),
        }
    )


def scale_balanced_reference(x):
    """Naive reference for the balanced scaling of one column."""

    def winsorize(x):
        trim_count = -(-len(x) // 100)
        return x.clip(np.sort(x)[trim_count], np.sort(x)[-1 - trim_count])

    winsorized_values = winsorize(x)
    if (
        winsorized_values.min() >= 0
        and len(set(x)) > 10
        and skew(winsorized_values) > 1
        and winsorized_values.max() >= 10 * winsorized_values.min()
    ):
        x = np.log(np.maximum(x, 0) + np.quantile(x[x > 0], 0.5, method="lower") / 4)
        winsorized_values = winsorize(x)
    x = x.clip(
        winsorized_values.min() - winsorized_values.std(),
        winsorized_values.max() + winsorized_values.std(),
    )
    return (x - x.mean()) / x.std()


@estimator_checks.parametrize_with_checks([TableEncoder(scaling=scaling) for scaling in SCALINGS])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_feature_names_and_set_output(check):
    check("TableEncoder", TableEncoder())


@given(st.integers(0, 1000), st.integers(20, 400))
def test_balanced_matches_reference(seed, n_rows):
    rng = np.random.default_rng(seed)
    spend = rng.lognormal(0, 1.5, n_rows)
    refunds = np.where(rng.random(n_rows) < 0.4, 0, spend)
    refunds[0] = -3
    X = np.c_[rng.standard_t(2, n_rows), spend, refunds, rng.integers(5, size=n_rows)]
    assert_allclose(
        TableEncoder().fit_transform(X),
        np.apply_along_axis(scale_balanced_reference, 0, X),
        atol=1e-9,
    )


def test_parallel_tiles_match_reference_and_report_clipped_rows():
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    X[:, 1] = np.exp(X[:, 1])
    X[[5, 99_000], 1] = 1e9
    values, _, clipped = TableEncoder().fit(X).encoding_.transform(X)
    assert_allclose(values, np.apply_along_axis(scale_balanced_reference, 0, X), atol=1e-9)
    assert {5, 99_000} <= set(clipped["x1"])
    assert_array_equal(clipped["x1"], np.flatnonzero(values[:, 1] == values[:, 1].max()))


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i2"])
def test_encoding_is_independent_of_memory_layout(dtype):
    X = np.random.default_rng(0).normal(0, 100, (5000, 70)).astype(dtype)
    X[4321, 69] = 30_000
    encoding = TableEncoder().fit(X).encoding_
    expected = encoding.transform(dict(zip(encoding.schema.names, X.T, strict=True)))
    assert 4321 in expected.clipped["x69"]
    for layout_variant in X, np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2]:
        assert_equal(encoding.transform(layout_variant), expected)


def test_feature_names_sources_and_descriptions():
    encoder = TableEncoder().fit(make_customers())
    assert list(encoder.get_feature_names_out()) == [
        *("age", "spend", "city=Bern", "city=Lima", "city=Oslo", "member=True", "size")
    ]
    assert encoder.encoding_.sources == ("age", "spend", "city", "city", "city", "member", "size")
    assert [(role.name, role.reason) for role in encoder.roles_ if not role.used] == [
        ("id", "counter")
    ]
    descriptions = encoder.encoding_.describe()
    assert "log" in descriptions["spend"]
    assert "log" not in descriptions["age"]
    assert descriptions["city"] == "an indicator for each of its 3 levels"
    assert "id" in TableEncoder(kinds={"id": "numeric"}).fit(make_customers()).encoding_.sources


def test_limits_are_described_only_for_clipped_columns():
    table = {"born": [1960, 1990, 1975] * 5, "pay": [1, 4, 2, 5, 3] * 3, "owns": [0, 1, 1] * 5}
    descriptions = TableEncoder().fit(table).encoding_.describe(clipped={"pay"})
    assert descriptions["born"] == "centred on 1975 and divided by 12.25"
    assert descriptions["pay"].startswith("kept within -0.4142 and 6.414, ")
    assert descriptions["owns"] == "0 or 1"


@pytest.mark.parametrize("n_levels", [2, 3, 15])
def test_distinct_levels_are_at_unit_distance(n_levels):
    table = {"c": ["common"] * 500 + [f"rare{n}" for n in range(1, n_levels)]}
    assert_allclose(pdist(TableEncoder().fit_transform(table)[499:]), 1)


def test_only_most_frequent_levels_get_indicators():
    table = {"c": [f"town{n}" for n in range(300) for _ in range(5 if n < 100 else 3)]}
    encoder = TableEncoder().fit(table)
    assert set(encoder.get_feature_names_out()) == {f"c=town{n}" for n in range(100)}
    assert not encoder.transform({"c": ["town299"]}).any()


def test_almost_constant_column_is_scaled_like_indicator():
    gains = np.r_[np.zeros(997), 50, 80, 9e9]
    assert_allclose(TableEncoder().fit_transform({"gain": gains})[-4:, 0], [0, 50 / 80, 1, 1])


@pytest.mark.parametrize("scaling", ["balanced", "standard", "famd"])
@pytest.mark.parametrize("scale", [1e-200, 1e-20, 1e3, 1e200])
def test_encoding_is_scale_invariant(scaling, scale):
    X = np.c_[np.tile(TWO_PAIRS, (10, 1)), np.geomspace(1, 1e4, 40)]
    encode = TableEncoder(scaling=scaling).fit_transform
    assert_allclose(encode(X * scale), encode(X), atol=1e-9)


@pytest.mark.parametrize("scaling", ["balanced", "standard"])
def test_constants_become_zeros_and_offsets_do_not_cancel(scaling):
    encode = TableEncoder(scaling=scaling).fit_transform
    assert_array_equal(encode(np.full((1000, 1), 0.1)), np.zeros((1000, 1)))
    assert_allclose(encode(make_column(0.3, 0.1 + 0.2, 0.3)), 0, atol=1e-15)
    assert_allclose(encode(TWO_PAIRS + 1.7e9), encode(TWO_PAIRS))


def test_iris_species_are_recovered_despite_outliers():
    X, species = load_uci_iris()
    X[[3, 70], 2] = 9999
    encoder = TableEncoder().fit(X)
    labels = KMeans(3, n_init=10, random_state=0).fit_predict(encoder.transform(X))
    assert adjusted_rand_score(species, labels) > 0.57
    assert encoder.encoding_.transform(X).clipped["x2"].tolist() == [3, 70]


def test_standard_matches_standard_scaler():
    X = np.c_[load_wine().data, np.arange(178), np.arange(178) % 2]
    X[::7, 3] = nan
    expected = StandardScaler().fit_transform(X)
    assert_allclose(TableEncoder(scaling="standard").fit_transform(pl.DataFrame(X)), expected)
    dummies = pd.get_dummies(make_customers()["city"].to_list()).to_numpy(float)
    encoded = TableEncoder(scaling="standard").fit_transform(make_customers().select("city"))
    assert_allclose(encoded, StandardScaler().fit_transform(dummies))


@pytest.mark.parametrize("name", load_reference_cases("famd", "mca"))
def test_famd_and_mca_match_factominer(name):
    case = load_reference_cases("famd", "mca")[name]
    table, expected = build_reference_table(case)[0], case["expected"]
    pca = PCA(len(expected["eigenvalues"]))
    scores = pca.fit_transform(TableEncoder(scaling="famd").fit_transform(table))[:, :5]
    assert_allclose(pca.explained_variance_ * (1 - 1 / len(table)), expected["eigenvalues"])
    assert_allclose(100 * pca.explained_variance_ratio_, expected["percent"])
    scores *= np.sign((scores * expected["row_coordinates"]).sum(axis=0))
    assert_allclose(scores, expected["row_coordinates"], atol=1e-9)
    centers = [
        scores[(table[column] == level).to_numpy()].mean(axis=0)
        for column, level in expected["categories"]
    ]
    # MCA divides the mean score of a category by the singular value of the axis.
    singular_values = np.sqrt(expected["eigenvalues"][:5]) if name == "mca" else 1
    assert_allclose(
        np.abs(centers) / singular_values, np.abs(expected["category_coordinates"]), atol=1e-9
    )


def test_single_row_famd_coordinates_match_batch():
    table = pl.DataFrame({"x": [0, 1, 5, 6], "c": list("aabb")})
    famd = make_pipeline(TableEncoder(scaling="famd"), PCA()).fit(table)
    assert_allclose(famd.transform(table[0]), famd.transform(table)[:1])


def test_scaling_none_only_creates_indicators():
    table = {"n": [1, 2, 2], "c": ["a", "b", "c"]}
    expected = [[1, 1, 0, 0], [2, 0, 1, 0], [2, 0, 0, 1]]
    assert_array_equal(TableEncoder(scaling="none").fit_transform(table), expected)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_missing_values_and_unseen_levels_encode_as_nan(scaling):
    encoder = TableEncoder(scaling=scaling).fit(make_customers().select("spend", "city"))
    new_table = {"city": ["oslo", "Rome", None], "spend": [None, 10, 10]}
    with pytest.warns(UserWarning, match=r"'Rome' in column 'city' \(1 cell\)"):
        values = encoder.transform(new_table)
    assert_array_equal(np.isnan(values), [[1, 0, 0, 0], [0, 1, 1, 1], [0, 1, 1, 1]])
    assert encoder.encoding_.transform(new_table).unseen == {"city": {"Rome": 1}}


@pytest.mark.parametrize("scaling", SCALINGS)
def test_rows_encode_independently_and_encoding_is_serializable(scaling):
    table = make_customers()
    encoder = TableEncoder(scaling=scaling)
    values = encoder.fit_transform(table)
    assert_array_equal(encoder.transform(table[7].select(reversed(table.columns))), values[7:8])
    assert_array_equal(encoder.transform(table.rows()), values)
    saved = json.loads(json.dumps(asdict(encoder.encoding_), allow_nan=False))
    assert len(saved["features"]) == values.shape[1]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_weights_are_frequencies(scaling):
    table = make_customers().drop("id")
    weights = np.random.default_rng(1).integers(4, size=len(table))
    weights[(table["city"] == "Lima").to_numpy()] = 0
    repeated = table[np.repeat(np.arange(len(table)), weights)]
    weighted = TableEncoder(scaling=scaling).fit(table, sample_weight=weights)
    expected = TableEncoder(scaling=scaling).fit_transform(repeated)
    assert_allclose(weighted.transform(repeated), expected, atol=1e-12)


def test_invalid_input_raises():
    with pytest.raises(ValueError, match="scaling='robust'"):
        TableEncoder(scaling="robust").fit(TWO_PAIRS)
    with pytest.raises(ValueError, match="infinity in row 1, column 'x0'"):
        TableEncoder().fit(make_column(0, np.inf, 1))
    with pytest.raises(ValueError, match="infinity in row 2, column 'x0'"):
        TableEncoder(scaling="standard").fit(TWO_PAIRS).transform(make_column(0, 1, -np.inf))
    with pytest.raises(ValueError, match=r"'power' holds numbers stored as text.*'\?'"):
        TableEncoder().fit({"power": [*map(str, range(50, 250, 7)), "?"]})


def test_feature_names_are_unique():
    table = pl.DataFrame(
        {"a": ["x", "y=1", "z"] * 4, "a=x": [0.5, 1.5, 4.0] * 4, "a=y": ["0", "1"] * 6}
    )
    encoder = TableEncoder(scaling="none").set_output(transform="polars")
    encoded = encoder.fit_transform(table)
    assert encoded.columns == ["a=x (2)", "a=y=1", "a=z", "a=x", "a=y=1 (2)"]
    assert encoder.encoding_.names == tuple(encoded.columns)
    assert encoded["a=x"].equals(table["a=x"])


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", "%Y-%m-%dT01:00:00+01:00"],
)
def test_text_dates_encode_as_days_in_any_format(date_format):
    days = pl.Series([*range(19_000, 19_040), None])
    table = {"day": days.cast(pl.Date).dt.to_string(date_format)}
    encoded = TableEncoder(kinds="numeric", scaling="none").fit_transform(table)
    np.testing.assert_array_equal(encoded[:, 0], days.to_numpy())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'day' .* '01/02/2024' could have the day or the month"),
        (["13/02/2024", "02/13/2024"], "some have the day first, and some the month"),
        (["2024-13-45", "2024-01-02"], "row 0 is '2024-13-45'"),
        (["31 Jan 2024", "1 Feb 2024", "soon"], "row 2 is 'soon'"),
    ],
)
def test_ambiguous_or_invalid_text_dates_raise(values, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder(kinds="numeric").fit({"day": values})
