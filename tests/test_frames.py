"""Frames of each library are read as their own documentation describes them."""

import numpy as np
import pytest

import arrayflows as af
from arrayflows.frames import names_of, read_table, with_fitted_names

MAKERS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}
NAMES = "b", "a"


@pytest.fixture(params=MAKERS)
def frame(request):
    return getattr(pytest.importorskip(request.param), MAKERS[request.param])


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


def test_columns_are_found_by_name(frame):
    table = frame({"a": [1, 2], "column_names": ["u", "v"], "b": [3.0, 4.0]})
    assert names_of(table) == ("a", "column_names", "b")
    assert read_table(table, "x", NAMES).tolist() == [[3, 1], [4, 2]]


def test_missing_values_are_nan(frame):
    table = frame({"a": [2, None], "b": [None, True]})
    np.testing.assert_array_equal(read_table(table, "x"), [[2, np.nan], [np.nan, 1]])


@pytest.mark.parametrize("cells", [["1", "2"], [b"1", b"2"], [[1, 2], [3, 4]]])
def test_a_column_that_only_looks_like_numbers_is_named(frame, cells):
    with pytest.raises(TypeError, match="Column 'b' of x must"):
        read_table(frame({"a": [1, 2], "b": cells}), "x")


def test_the_missing_value_of_pandas_is_nan_in_any_type_and_in_a_row(pd):
    table = pd.DataFrame({"a": [2, None], "b": [None, True]}).convert_dtypes()
    np.testing.assert_array_equal(read_table(table, "x"), [[2, np.nan], [np.nan, 1]])
    np.testing.assert_array_equal(read_table(table.iloc[0], "x", NAMES), [np.nan, 2])


def test_a_row_is_matched_whatever_its_labels_and_form(pd):
    table = pd.DataFrame({"a": [1.0], "columns": [2.0], "b": [3.0]})
    shift = with_fitted_names(af.Shift(0.0), NAMES, None)
    for row in (table.iloc[0], next(table.itertuples())):
        assert shift.inverse(row).tolist() == [3, 1]


def test_a_row_whose_labels_were_changed_is_not_read_by_position(pd):
    row = next(pd.DataFrame({"b": [1.0], "a x": [2.0]}).itertuples(index=False))
    with pytest.raises(ValueError, match=r"lacks the columns \['a x'\]"):
        read_table(row, "x", ("a x", "b"))


def test_polars_columns_of_several_numbers_do_not_broadcast():
    pl = pytest.importorskip("polars")
    for cells in ([{"u": 1, "v": 2}] * 2, np.ones((2, 2))):
        with pytest.raises(TypeError, match="'b' of x must hold one number a row"):
            read_table(pl.DataFrame({"a": [1, 2], "b": cells}), "x")


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match=r"LazyFrame .*\.collect\(\)"):
        names_of(pytest.importorskip("polars").LazyFrame({"a": [1]}))


def test_the_values_of_a_dict_broadcast():
    assert read_table({"a": [1, 2], "b": 3}, "x", NAMES).tolist() == [[3, 1], [3, 2]]
    with pytest.raises(ValueError, match=r"shapes {'b': \(3,\), 'a': \(2,\)}"):
        read_table({"a": [1, 2], "b": [1, 2, 3]}, "x", NAMES)


def test_a_flow_without_names_reads_missing_values_and_text_alike(pd):
    flow, a = af.NSF(2), pd.array([0.0, None], dtype="Float64")
    table = pd.DataFrame({"a": a, "b": pd.array([0, 1], dtype="Int64")})
    for form in table, table.to_numpy(), table.to_numpy().tolist():
        expected = [-np.log(2 * np.pi), np.nan]
        np.testing.assert_allclose(flow.log_prob(form), expected, rtol=1e-6)
    with pytest.raises(TypeError, match="holds text, '1'"):
        flow.log_prob(pd.DataFrame({"a": ["1"], "b": [2.0]}))
