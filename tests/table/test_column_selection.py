from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from covey.table.column_selection import Reason, assign_roles, build_used_schema
from covey.table.schema import ColumnSchema, Kind

N_ROWS = 300
rng = np.random.default_rng(0)
DAYS = [date(2024, 1, 1) + timedelta(int(step)) for step in rng.integers(40, size=N_ROWS)]
COMMENTS = [f"the parcel came {n} days late" for n in range(9)] + ["no trouble at all"] * 20


def get_role(values, name="c", **options):
    return assign_roles({name: values}, **options)[0]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("c", np.arange(N_ROWS), Reason.COUNTER),
        ("c", np.arange(N_ROWS, 0, -1).astype("u2"), Reason.COUNTER),
        ("c", np.tile(np.arange(1.0, 31), 10), Reason.COUNTER),
        ("c", [*range(1, 12), None], Reason.COUNTER),
        ("c", rng.permutation(5 * N_ROWS * 3)[: 3 * N_ROWS], Reason.ID),
        ("CustomerID", rng.integers(10**8, size=N_ROWS), Reason.ID),
        ("household_id", rng.integers(50, size=N_ROWS), Reason.ID),
        ("id", [7, 3, 12, 40], Reason.ID),
        ("Account No.", rng.integers(10**8, size=N_ROWS), Reason.ID),
        ("zip code", rng.integers(10_000, 10_090, size=N_ROWS), Reason.ID),
        ("c", [f"{n:04}" for n in range(N_ROWS)], Reason.ID),
        ("c", [f"N{n // 3 * 2 + n % 2}" for n in range(N_ROWS)], Reason.ID),
        ("c", [f"u{n}" for n in range(50)] + [""] * N_ROWS, Reason.ID),
        ("c", DAYS, Reason.DATE),
        ("c", [f"{day:%d-%m-%Y}" for day in DAYS], Reason.DATE),
        ("c", COMMENTS + [None] * 200, Reason.FREE_TEXT),
        ("c", [f"ford model {n}" for n in range(N_ROWS)], Reason.FREE_TEXT),
        ("c", [f"town{n}" for n in rng.integers(1500, size=20_000)], Reason.MANY_LEVELS),
        ("c", [f"{x:.1f}" for x in rng.normal(size=N_ROWS)] + ["?"], Reason.NUMBERS_AS_TEXT),
        ("c", [0.1] * N_ROWS, Reason.CONSTANT),
        ("c", ["Oslo", "oslo ", None], Reason.CONSTANT),
        ("c", pl.Series(["a", "a"], dtype=pl.Enum(["a", "b"])), Reason.CONSTANT),
        ("c", [None] * 3, Reason.EMPTY),
        ("c", [np.nan] * 3, Reason.EMPTY),
        ("c", ["", " "], Reason.EMPTY),
        ("c", pl.Series([[1], [2]]), Reason.NESTED),
    ],
)
def test_non_feature_columns_are_excluded(name, values, reason):
    role = get_role(values, name)
    assert (role.used, role.reason) == (False, reason)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("income", rng.choice(np.arange(20_000, 120_000), N_ROWS, replace=False)),
        ("income", np.sort(rng.choice(np.arange(20_000, 120_000), N_ROWS, replace=False))),
        ("income", rng.lognormal(11, 0.5, 100_000).astype(int)),
        ("age", np.sort(rng.integers(18, 80, N_ROWS))),
        ("height", np.linspace(1.5, 2, N_ROWS)),
        ("x", [1, 2, 3, 4, 5]),
        ("x", [0] * 100 + [1, 2]),
        ("paid", rng.integers(10**6, size=N_ROWS)),
        ("fixed acid", rng.integers(10**6, size=N_ROWS)),
        ("number of visits", rng.integers(10**6, size=N_ROWS)),
        ("body mass index", rng.integers(15, 45, size=N_ROWS)),
        ("country", [f"land {n}" for n in rng.integers(60, size=N_ROWS)]),
        ("answer", [f"I agree with this {n} times over" for n in rng.integers(7, size=N_ROWS)]),
        ("release", [f"1.2.{n}" for n in rng.integers(6, size=N_ROWS)]),
        ("colour", ["red", "green", "blue", "grey", "pink"]),
    ],
)
def test_measurements_and_categories_are_used(name, values):
    assert get_role(values, name).used


def test_random_integers_are_not_detected_as_ids():
    for n_rows in 20, 50, 200, 1000:
        for range_size in n_rows, 3 * n_rows, 20 * n_rows, n_rows**2:
            columns = np.random.default_rng(range_size).integers(range_size, size=(n_rows, 25))
            assert all(role.used for role in assign_roles(columns))


def test_use_ignore_and_kinds_override_detection():
    table = {
        "id": np.arange(N_ROWS),
        "day": DAYS,
        "size": rng.normal(size=N_ROWS),
        "one": np.ones(N_ROWS),
    }

    def get_used_names(**options):
        return [role.name for role in assign_roles(table, **options) if role.used]

    assert get_used_names() == ["size"]
    assert get_used_names(use=["id", "day", "one"]) == ["id", "day"]
    assert get_used_names(use="id") == get_used_names(use=[0]) == ["id"]
    assert get_used_names(kinds={"day": "numeric"}, ignore=["size"]) == ["day"]
    assert assign_roles(table, ignore="size")[2].reason == Reason.IGNORED
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        get_used_names(ignore=["Size"])
    with pytest.raises(ValueError, match="both use and ignore"):
        get_used_names(use=["size"], ignore=[2])
    with pytest.raises(ValueError, match=r"No column is left to use \('id': counter"):
        build_used_schema(assign_roles(table, ignore="size"))


@pytest.mark.parametrize("days", [DAYS, [day.isoformat() for day in DAYS]])
def test_requested_date_column_is_encoded_as_days(days):
    schema = build_used_schema(assign_roles({"day": days}, use=["day"]))
    assert schema.columns == (ColumnSchema("day", Kind.NUMERIC),)
    expected = [(day - date(1970, 1, 1)).days for day in DAYS]
    assert schema.encode({"day": days}).values[:, 0].tolist() == expected


def test_role_notes_and_code_detection():
    region = rng.integers(1, 4, N_ROWS)
    assert get_role(region).may_be_codes
    assert get_role(region).kind == Kind.NUMERIC
    assert not get_role(region, kinds="numeric").may_be_codes
    assert not get_role(region / 2).may_be_codes
    role = get_role(["Oslo", "Oslo", "OSLO", "Lima", None])
    assert "'OSLO' as 'Oslo'" in role.notes[0]
    assert (role.levels, role.n_missing) == (("Lima", "Oslo"), 1)
    assert "'unknown'" in get_role([*map(str, range(0, 900, 7)), "unknown"]).notes[0]


def test_requested_category_with_too_many_levels_raises():
    with pytest.raises(ValueError, match="over 1,000 distinct values"):
        get_role([f"u{n}" for n in range(2000)], use=["c"])
