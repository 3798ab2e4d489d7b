import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import QUICK, command, shops
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import oarlock

# scikit-learn expects these to fail for its own stochastic models too, such as SGDClassifier.
STOCHASTIC = {f"check_sample_weight_equivalence_on_{kind}_data": "stochastic" for kind in ("dense", "sparse")}


@pytest.mark.parametrize("kind", [oarlock.Classifier, oarlock.Regressor])
def test_scikit_learns_checks(kind):
    check_estimator(kind(**QUICK), expected_failed_checks=STOCHASTIC, on_skip=None)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-1, 7, 10**15]),
        np.array([0.5, 2.0]),
        np.array(["10", "2", "x"]),
        np.array(["", " a", "1", "1.0", "NA", "Yes", "yes"], object),
        np.array(["2020-01-01", "2021-06-01"], "M8[D]"),
    ],
    ids=str,
)
def test_labels_come_back_as_given(classes):
    codes = np.arange(140) % len(classes)
    X = np.eye(len(classes))[codes]
    model = oarlock.Classifier(**QUICK | {"epochs": 12}).fit(X, classes[codes])
    assert_array_equal(model.classes_, classes, strict=True)
    assert_array_equal(model.predict(X), classes[codes], strict=True)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), codes)


def test_the_kind_of_target_is_not_guessed():
    x = np.repeat(np.arange(60), 3)
    table = pd.DataFrame({"size": x / 60, "label": 100 + x})
    table.to_csv("sizes.csv", index=False)
    for X, y in [(table[["size"]], table.label), ("sizes.csv", None)]:
        assert_array_equal(oarlock.Classifier(steps=1).fit(X, y).classes_, np.arange(100, 160))
    amounts = oarlock.Regressor(**QUICK).fit(table[["size"]], x % 2).predict(table[["size"]])
    assert ((amounts > 0.1) & (amounts < 0.9)).all()


def test_weights_count():
    X, y = np.tile([[0.0], [1.0]], (100, 1)), np.arange(200) // 2 % 2
    model = oarlock.Regressor(**QUICK).fit(X, y, sample_weight=1 + 8 * y)
    assert_allclose(model.predict(X[:2]), 0.9, atol=0.07)


def test_the_eval_set_is_scored_and_importances_find_the_columns():
    (X, y), (new, truth) = shops(), shops(100, seed=1)
    model = oarlock.Classifier(**QUICK).fit(X, y, eval_set=[(new[["city", "price", "noise"]], truth)])
    assert model.history_["summary"]["eval"]["accuracy"] == pytest.approx(model.score(new, truth))
    assert [line["epoch"] for line in model.history_["eval"]] == [1, 2, 3, 4]
    noise, price, city = model.feature_importances_
    assert price > city > noise >= 0
    assert noise + price + city == pytest.approx(1)
    with pytest.raises(ValueError, match="eval_set has the label 'free'"):
        model.fit(X, y, eval_set=(new, truth.replace("cheap", "free")))


def test_partial_fit_goes_on_and_meets_a_class_late():
    X, y = shops(400)
    model = oarlock.Classifier(model="tabular:8", lr=0.05, batch=25)
    model.partial_fit(X[y == "dear"][:50], y[y == "dear"][:50], classes=["dear", "cheap"])
    for part in range(4):
        # Weights come and go, and the last part has no names.
        rows = X[part::4].to_numpy() if part == 3 else X[part::4]
        model = pickle.loads(pickle.dumps(model))
        model.partial_fit(rows, y[part::4], sample_weight=np.ones(100) if part == 1 else None)
    assert model.score(*shops(seed=1)) > 0.85
    with pytest.raises(ValueError, match="`classes` differs"):
        model.partial_fit(X, y, classes=["a", "b"])


def test_partial_fit_replaces_only_its_own_run():
    X, y = shops(40)
    model = oarlock.Classifier(model="tabular:4", out="own").partial_fit(X, y).partial_fit(X, y)
    clone(model).set_params(out="other", seed=1).partial_fit(X, y)
    with pytest.raises(oarlock.Error, match="already holds a run"):
        model.set_params(out="other").partial_fit(X, y)


def test_parts_in_order_train_as_their_whole_does():
    X, y = np.random.default_rng(0).normal(size=(64, 3)), np.arange(64) % 2
    options = {"model": "mlp:4", "scale": "none", "shuffle": False, "batch": 16, "epochs": 1, "lr": 0.1}
    parts = oarlock.Classifier(**options).partial_fit(X[:32], y[:32]).partial_fit(X[32:], y[32:])
    assert_array_equal(parts.predict_proba(X), oarlock.Classifier(**options).fit(X, y).predict_proba(X))


def test_a_search_over_a_pipeline():
    encoder = make_column_transformer(
        (OneHotEncoder(), ["city"]), remainder="passthrough", sparse_threshold=1
    )
    pipeline = make_pipeline(encoder, oarlock.Classifier(**QUICK))
    search = GridSearchCV(pipeline, {"classifier__lr": [0.0, 0.05]}, cv=2, error_score="raise").fit(*shops())
    assert search.best_params_ == {"classifier__lr": 0.05}
    assert search.best_score_ > 0.8


def test_a_run_is_the_command_lines_and_the_reverse():
    X, y = shops()
    X.assign(verdict=y).to_csv("shops.csv", index=False)
    model = oarlock.Classifier(**QUICK).fit(X, y)
    model.save("ours")
    command(
        "train --data shops.csv --out theirs " + " ".join(f"--{key} {value}" for key, value in QUICK.items())
    )
    by_path = clone(model).fit(Path("shops.csv"), "verdict")
    for run in ("ours", "theirs"):
        command(f"predict {run} --data shops.csv --out {run}.csv")
        written = pd.read_csv(f"{run}.csv")
        for each in (model, by_path, oarlock.load(run)):
            assert_array_equal(each.predict(X), written.prediction)
            assert_allclose(each.predict_proba("shops.csv"), written[["p_cheap", "p_dear"]], atol=1e-6)
    command("train --data shops.csv --init-from ours --steps 1")
    continued = oarlock.Classifier(init_from="theirs", lr=0, steps=1).fit(X, y)
    assert_allclose(continued.predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_save_replaces_only_a_run_and_only_if_told():
    X, y = shops()
    model = oarlock.Classifier(steps=1, model="mlp:4", ignore="city").fit(X, y)
    oarlock.Classifier(steps=2, model="ctr:4", out="run").fit(X, y)
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(oarlock.Error, match="overwrite=True"):
        model.save("run")
    model.save("run", overwrite=True)
    assert_array_equal(oarlock.load("run").predict_proba(X), model.predict_proba(X))
    assert Path("run/notes.txt").read_text() == "mine"
    assert not [*Path("run").glob("checkpoints/*"), *Path("run").glob("table.bin")]

    Path("other").mkdir()
    Path("other/model.onnx").write_text("mine")
    with pytest.raises(oarlock.Error, match="never replaced"):
        model.save("other", overwrite=True)
    assert [(path.name, path.read_text()) for path in Path("other").iterdir()] == [("model.onnx", "mine")]


@pytest.mark.parametrize("largest", [0, 1 << 30])
def test_a_model_needs_no_folder(largest, monkeypatch):
    monkeypatch.setattr("oarlock._files._LARGEST_IN_MEMORY", largest)
    X, y = shops()
    model = oarlock.Classifier(**QUICK, out="run").fit(X, y)
    loaded = oarlock.load("run")
    shutil.rmtree("run")
    expected, pickled = model.predict_proba(X), pickle.dumps([model, loaded])
    loaded.save("again")
    del model, loaded
    for each in [*pickle.loads(pickled), oarlock.load("again")]:
        assert_array_equal(each.predict_proba(X), expected)
