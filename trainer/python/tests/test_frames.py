import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import QUICK, python, shops
from numpy.testing import assert_allclose, assert_array_equal

import oarlock

ROWS = 120
CODES = np.random.default_rng(0).integers(4, size=ROWS)


def of_every_type():
    def pick(values, dtype=None):
        return pd.Series(values, dtype=dtype).take(CODES).reset_index(drop=True)

    days = ["2024-01-01 08:00", "2024-03-05 17:30", None, "2025-07-09 00:00"]
    return pd.DataFrame(
        {
            "single": pick([0.5, 1.5, np.nan, -2], "f4"),
            "byte": pick([1, 2, 3, 200], "u1"),
            "count": pick([1, 5, None, 9], "Int64"),
            "share": pick([0.1, None, 0.3, 0.9], "Float64"),
            "flag": pick([True, False, True, False]),
            "maybe": pick([True, None, False, True], "boolean"),
            "word": pick(["å", "b", None, "d"], "str"),
            "thing": pick(["a", "b", None, "d"], object),
            "kind": pick(["x", None, "y", "z"], "category"),
            "code": pick([30, 10, 20, 10], "category"),
            "when": pick(pd.to_datetime(days)),
            "zoned": pick(pd.to_datetime(days).tz_localize("Asia/Tokyo")),
            "span": pick(pd.to_timedelta(["1h", "2h", None, "3d".upper()])),
            "price": pick([decimal.Decimal(it) for it in ("1.5", "2.25", "3.5", "9.75")], object),
            "arrow": pick([1.5, None, 2.5, 7.0], "double[pyarrow]"),
            "tags": pick([["a", "b"], ["b"], [], ["c"]], object),
        }
    )


def test_every_type_is_read_as_arrow_has_it():
    table = of_every_type()
    model = oarlock.Regressor(**QUICK).fit(table, CODES)
    expected, arrow = model.predict(table), pa.table(table)
    chunks = pa.Table.from_batches(arrow.to_batches(50))
    assert_array_equal(oarlock.Regressor(**QUICK).fit(chunks, CODES).predict(table), expected)
    assert_array_equal(model.predict(arrow), expected)
    assert_array_equal(model.predict(pl.from_arrow(arrow)), expected)
    assert model.score(table, CODES) > 0.9


def test_pandas_and_numpy_need_neither_pyarrow_nor_scikit_learn():
    python("""
import pickle, sys
sys.modules.update(pyarrow=None, sklearn=None, pandas=None)
import oarlock
rows = [[at % 2 * 1.5, "ab"[at % 2], None if at % 3 else 2] for at in range(40)]
labels = ["no", "yes"] * 20
model = oarlock.Classifier(model="tabular:4", lr=0.1).set_params(epochs=9).fit(rows, labels)
assert repr(model) == "Classifier(epochs=9, lr=0.1, model='tabular:4')", model
assert pickle.loads(pickle.dumps(model)).score(rows, labels) == 1
del sys.modules["pandas"]
import pandas as pd
table = pd.DataFrame(rows, columns=list("abc")).astype({"b": "category", "c": "Int64"})
assert oarlock.Regressor(model="tabular:4", lr=0.05, epochs=40).fit(table, table.a).score(table, table.a) > 0.8
""")


def test_columns_go_by_name_or_else_by_position():
    X, y = shops()
    model = oarlock.Classifier(**QUICK).fit(X, y)
    expected = model.predict_proba(X)
    assert list(model.feature_names_in_) == ["noise", "price", "city"]
    reordered = X[["city", "noise", "price"]].assign(other=1).astype({"city": "category"})
    for rows in (reordered, X.to_numpy(), X.to_numpy().tolist(), X.to_dict("list"), pa.table(X[::-1][::-1])):
        assert_array_equal(model.predict_proba(rows), expected)
    with pytest.raises(oarlock.Error, match="price"):
        model.predict(X.drop(columns="price"))

    nameless = oarlock.Classifier(**QUICK).fit(X.to_numpy(), y)
    assert not hasattr(nameless, "feature_names_in_")
    assert_allclose(nameless.predict_proba(X), expected, atol=1e-6)
    numbered = X.set_axis([2, 0, 1], axis=1)
    model.fit(numbered, y)
    for rows in (numbered[[0, 1, 2]], X.to_numpy()):
        assert_allclose(model.predict_proba(rows), expected, atol=1e-6)


def test_a_label_may_be_a_column_and_a_feature_may_be_called_label():
    X, y = shops()
    expected = oarlock.Classifier(**QUICK).fit(X, y).predict_proba(X)
    whole = X.assign(verdict=y).set_axis(np.arange(200)[::-1] ** 2)
    for table in (whole, pa.table(whole), pl.from_pandas(whole)):
        model = oarlock.Classifier(**QUICK).fit(table, "verdict")
        assert model.n_features_in_ == 3
        assert_array_equal(model.predict_proba(table), expected)
    renamed = X.rename(columns={"price": "label"})
    assert_array_equal(
        oarlock.Classifier(**QUICK).fit(renamed, y.to_numpy()).predict_proba(renamed), expected
    )


def test_a_number_for_a_column_counts_from_zero():
    X, y = shops()
    X.assign(verdict=y).to_csv("shops.csv", index=False)
    expected = oarlock.Classifier(**QUICK, ignore="price").fit(X, y).predict_proba(X)
    for rows, labels in [(X, y), (X.to_numpy(), y), ("shops.csv", None)]:
        model = oarlock.Classifier(**QUICK, ignore=[1]).fit(rows, labels)
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)


def test_an_arrays_layout_does_not_matter():
    X = np.random.default_rng(0).normal(size=(70, 6))
    model = oarlock.Regressor(**QUICK).fit(X[:, ::2], X[:, 0])
    gappy = np.ma.masked_greater(X[:, ::2], 1)
    for rows in (
        np.asfortranarray(X[:, ::2]),
        X[:, ::2].copy(),
        X[:, ::2].astype(">f8"),
        X[:, ::2].astype(object),
    ):
        assert_array_equal(model.predict(rows), model.predict(X[:, ::2]))
    assert_array_equal(model.predict(gappy), model.predict(gappy.filled(np.nan)))


def test_dates_as_objects_are_dates():
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(days=at) for at in range(60)]
    model = oarlock.Regressor(**QUICK).fit({"day": days}, np.arange(60))
    assert_array_equal(model.predict({"day": np.array(days, "M8[D]")}), model.predict({"day": days}))
    assert model.score({"day": days}, np.arange(60)) > 0.5


@pytest.mark.parametrize(
    ("X", "y", "said"),
    [
        (pd.DataFrame([[1, 2]] * 2, columns=["a", "a"]), [0, 1], "several columns called 'a'"),
        ({"a": [1, 2], "b": [1]}, [0, 1], "length"),
        ([[1.0], [np.inf]], [0, 1], "X.*row 2"),
        ([[1], [2]], [0, None], "y contains NaN"),
        ([[1], [2]], [0, 1, 1], "each of 2 rows"),
        ([[1], [2]], [0, "a"], "cannot be put in order"),
        (pd.Series([1, 2]), [0, 1], "Reshape"),
    ],
)
def test_bad_data_is_refused(X, y, said):
    with pytest.raises(oarlock.Error, match=said):
        oarlock.Classifier().fit(X, y)


def noise(columns):
    return pd.DataFrame(np.random.default_rng(1).normal(size=(ROWS, len(columns))), columns=columns)


@pytest.mark.parametrize("scale", [1.0, 1000])
def test_amounts_that_one_blank_has_made_strings_are_amounts(scale, tmp_path):
    table = noise(["f", "z"])
    label = table["f"] * 2
    table["f"] = (table["f"] * scale + 5 * scale).round(3 if scale == 1 else 0).astype(object)
    table.loc[3, "f"] = " "
    table.assign(label=label).to_csv(tmp_path / "table.csv", index=False)
    read = pd.read_csv(tmp_path / "table.csv")
    expected = oarlock.Regressor(**QUICK).fit(tmp_path / "table.csv", "label").predict(read)
    assert_allclose(oarlock.Regressor(**QUICK).fit(read, "label").predict(read), expected, atol=1e-4)


@pytest.mark.parametrize("labels", [[0, 1, 2], ["x0", "x1", "x2"]])
def test_a_column_is_never_moved_to_the_place_of_another(labels):
    table = noise(labels)
    model = oarlock.Regressor(**QUICK).fit(table[labels[:2]], table[labels[2]])
    with pytest.raises(oarlock.Error, match="x0"):
        model.predict(table[labels[1:]])
    assert_array_equal(model.predict(table), model.predict(table[labels[:2]].to_numpy()))


def test_lazy_frames_readers_and_columns_of_nulls(caplog):
    table = noise(["f", "z", "label"]).assign(kind=np.array(list("abcd"))[CODES])
    model = oarlock.Regressor(**QUICK).fit(pa.Table.from_pandas(table).to_reader(), "label")
    row = {"f": [None], "z": [1.0], "kind": [None]}
    assert_array_equal(model.predict(pl.LazyFrame(row)), model.predict(pd.DataFrame(row)))
    model.predict(table.assign(kind=CODES))
    assert [it.levelname for it in caplog.records if "Unknown keys" in it.message] == ["WARNING"]


def test_parquet_with_categories_of_any_type(tmp_path):
    table = noise(["f", "label"])
    plain = table.assign(flag=CODES > 1, fee=[decimal.Decimal(f"{code}.5") for code in CODES], none=None)
    plain.astype(dict.fromkeys(["flag", "fee", "none"], "category")).to_parquet(tmp_path / "table.parquet")
    model = oarlock.Regressor(**QUICK).fit(tmp_path / "table.parquet", "label")
    assert_allclose(model.predict(tmp_path / "table.parquet"), model.predict(plain), atol=1e-5)
