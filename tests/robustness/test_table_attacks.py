"""Attacks on tables, against brute force on trees and the closed form on linear models."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy.optimize import minimize
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from synthetic import blobs

from trueup import InputError
from trueup.robustness import TableSpace, attack_array, attack_table
from trueup.robustness.linear import Linear


def grid_table(rows=400, classes=2):
    """Whole numbers from 0 to 20 and two categories, so that every neighbour can be listed."""
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.integers(0, 21, (rows, 3)), columns=["a", "b", "c"])
    x["job"], x["town"] = random.choice(list("pqrs"), rows), random.choice(list("uvw"), rows)
    score = x.a + x.b * (x.c > 8) + 3 * (x.job == "p") - 2 * (x.town == "u")
    score += random.normal(0, 2, rows)
    return x, np.array(list("xyz"))[pd.qcut(score, classes, labels=False)]


def encoded(estimator):
    columns = make_column_transformer((OneHotEncoder(), ["job", "town"]), remainder="passthrough")
    return make_pipeline(columns, estimator)


def brute_force(model, x, y, reach, norm, swaps):
    moves = np.array(list(product(range(-reach, reach + 1), repeat=3)))
    moves = moves[np.linalg.norm(moves, np.inf if norm == "linf" else 2, axis=1) <= reach]
    levels = pd.DataFrame(product("pqrs", "uvw"), columns=["job", "town"])
    near = x.reset_index().merge(levels, how="cross", suffixes=("_was", ""))
    near = near[1 * (near.job != near.job_was) + (near.town != near.town_was) <= swaps]
    near = near.loc[near.index.repeat(len(moves))].reset_index(drop=True)
    near[["a", "b", "c"]] += np.tile(moves, (len(near) // len(moves), 1))
    near = near[near[["a", "b", "c"]].isin(range(21)).all(axis=1)]
    return pd.Series(model.predict(near[x.columns]) == y[near["index"]]).groupby(
        near["index"].to_numpy()
    ).all().to_numpy()  # fmt: skip


@pytest.mark.parametrize(
    ("estimator", "classes", "norm", "swaps"),
    [
        (DecisionTreeClassifier(max_depth=6, random_state=0), 2, "linf", 0),
        (DecisionTreeClassifier(max_depth=6, random_state=0), 3, "linf", 1),
        (RandomForestClassifier(10, max_depth=5, random_state=0), 2, "linf", 1),
        (RandomForestClassifier(10, max_depth=5, random_state=0), 3, "l2", 0),
        (LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1), 3, "linf", 2),
        (LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1), 2, "l2", 1),
        (LogisticRegression(max_iter=1000), 3, "linf", 1),
        (FixedThresholdClassifier(LogisticRegression(max_iter=1000), threshold=0.9), 2, "linf", 1),
    ],
)
def test_the_search_finds_what_brute_force_does(estimator, classes, norm, swaps):
    x, y = grid_table(classes=classes)
    model = encoded(estimator).fit(x, y)
    exact = brute_force(model, x[:150], y[:150], 2, norm, swaps)
    result = attack_table(
        model, x[:150], y[:150], eps=0.1, norm=norm, swaps=swaps, valid=TableSpace(x)
    )
    assert 10 < exact.sum() < result.correct.sum() - 10
    assert result.robust[exact].all()
    assert result.robust.sum() <= exact.sum() + 1


def exact_linear(model, x, y, eps, norm):
    weights = model.coef_ if len(model.coef_) > 1 else np.vstack([0 * model.coef_, model.coef_])
    scores = np.log(model.predict_proba(x))
    falls = np.linalg.norm(weights[y, None] - weights, 1 if norm == "linf" else 2, axis=2)
    return (scores[np.arange(len(y)), y, None] - scores - eps * falls >= 0).all(axis=1)


@pytest.mark.parametrize("solved", [True, False], ids=["solved", "searched"])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.15), ("l2", 1.2)])
@pytest.mark.parametrize(("classes", "width"), [(2, 10), (5, 10), (3, 100)])
def test_linear_models_match_the_closed_form(classes, width, norm, eps, solved, monkeypatch):
    x, y = blobs(120, classes, width, apart=4)
    model = LogisticRegression(C=0.1).fit(x, y)
    if not solved:
        monkeypatch.setattr(Linear, "probe", lambda *_: None)
    result = attack_array(model, x, y, eps=eps, norm=norm, radii=[eps / 2])
    np.testing.assert_array_equal(result.robust, exact_linear(model, x, y, eps, norm))
    assert result.accuracy_at(eps / 2) == exact_linear(model, x, y, eps / 2, norm).mean()
    assert 0 < result.robust_accuracy < result.clean_accuracy
    sizes = np.linalg.norm(result.adversarial - x, np.inf if norm == "linf" else 2, axis=1)
    assert sizes.max() <= eps * (1 + 1e-9)
    assert (result.forward_passes < 10 * len(x)) == solved


def test_the_l2_worst_case_in_a_box_matches_an_optimiser():
    random = np.random.default_rng(0)
    x, weights = random.random((6, 8)), random.normal(size=8)
    worst = attack_array(lambda x: x @ weights + 99, x, [1] * 6, eps=0.9, norm="l2", bounds=(0, 1))
    for row, found in zip(x, worst.adversarial, strict=True):
        ball = {"type": "ineq", "fun": lambda z, row=row: 0.81 - ((z - row) ** 2).sum()}
        best = minimize(lambda z: z @ weights, row, bounds=[(0, 1)] * 8, constraints=ball)
        assert found @ weights == pytest.approx(best.fun, abs=1e-4)


def test_a_wide_curved_model_is_followed_down_its_slope():
    """Right only outside a ball around the origin, whose nearest point is known."""
    x = np.random.default_rng(0).normal(size=(40, 200))
    result = attack_array(lambda x: (x**2).sum(axis=1) - 12**2, x, [1] * 40, eps=2, norm="l2")
    np.testing.assert_array_equal(result.robust, np.linalg.norm(x, axis=1) > 14)


def test_a_single_telling_value_is_found():
    x = pd.DataFrame({"gain": np.arange(200), "age": np.arange(200) % 7})
    result = attack_table(lambda x: 8.0 * (x.gain == 77) - 4, x, x.gain // 999, eps=0.2)
    assert np.flatnonzero(~result.robust).tolist() == list(range(77 - 39, 77 + 40))


@pytest.fixture(scope="module")
def mixed():
    random = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 90, 120),
            "children": pd.array(random.choice([0, 1, 2, 9, None], 120), "Int64"),
            "income": np.where(random.random(120) < 0.1, np.nan, random.gamma(2, 9, 120)),
            "rate": random.random(120).astype("float32"),
            "zip": random.choice([1010, 4020, 8010], 120),
            "job": pd.Categorical(random.choice(["cook", "vet", "none", None], 120)),
            "owner": random.random(120) < 0.5,
            "sex": random.choice(["f", "m"], 120),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(120), "D"),
        }
    )
    frame = frame.join(pd.get_dummies(random.choice(list("abc"), 120), prefix="plan", dtype=int))
    return frame.set_axis(np.arange(120) // 2)


def mixed_score(x):
    """Leans on every column, so that each tempts the attacker."""
    numbers = x.drop(columns=["job", "sex", "since"]).astype(float).fillna(0)
    words = 1.0 * (x.job == "vet") + (x.sex == "f") + x.since.dt.day / 30
    return np.sin(numbers / [40, 5, 30, 1, 3000, 1, 2, 3, -1]).sum(axis=1) + words - 4.8


@settings(max_examples=12)
@given(st.floats(0, 0.6), st.sampled_from(["linf", "l2"]), st.integers(0, 3), st.integers(0, 9))
def test_every_adversarial_row_is_a_valid_row(mixed, eps, norm, swaps, seed):
    y, untouched = 1 * (mixed_score(mixed) > 0), mixed.copy()
    options = {"frozen": ["sex", "age"], "categories": ["zip"], "bounds": {"rate": (0, 2)}}
    result = attack_table(
        mixed_score, mixed, y, eps=eps, norm=norm, swaps=swaps, seed=seed, **options
    )
    found = result.adversarial
    pd.testing.assert_frame_equal(mixed, untouched)
    pd.testing.assert_frame_equal(found[["sex", "age", "since"]], mixed[["sex", "age", "since"]])
    pd.testing.assert_frame_equal(found.isna(), mixed.isna())
    pd.testing.assert_series_equal(found.dtypes, mixed.dtypes)
    np.testing.assert_array_equal(result.robust, (mixed_score(found) > 0) == y)

    numbers = ["children", "income", "rate"]
    old, new = (frame[numbers].astype(float).to_numpy() for frame in (mixed, found))
    low, high = np.array([0, np.nanmin(old[:, 1]), 0]), np.array([9, np.nanmax(old[:, 1]), 2])
    assert not ((new < low) | (new > high)).any()
    moves = np.nan_to_num((new - old) / (high - low))
    assert np.linalg.norm(moves, np.inf if norm == "linf" else 2, axis=1).max() <= eps + 1e-6

    plans = found.filter(like="plan_")
    assert plans.isin([0, 1]).all(axis=None)
    assert (plans.sum(axis=1) == 1).all()
    assert found.zip.isin(mixed.zip).all()
    changes = [
        (found[name] != mixed[name]) & mixed[name].notna() for name in ("zip", "job", "owner")
    ]
    changes.append((plans != mixed.filter(like="plan_")).any(axis=1))
    assert np.sum(changes, axis=0).max() == (swaps if eps else 0)


def test_smaller_budgets_leave_more_and_a_run_repeats(mixed):
    y = 1 * (mixed_score(mixed) > 0)
    runs = [attack_table(mixed_score, mixed, y, eps=0.05, swaps=swaps) for swaps in (0, 1, 2, 2)]
    for fewer, more in combinations(runs[:3], 2):
        assert more.robust_accuracy < fewer.robust_accuracy
    pd.testing.assert_frame_equal(runs[2].adversarial, runs[3].adversarial)


def test_a_model_that_gives_only_labels_is_attacked():
    x = pd.DataFrame({"a": np.arange(21), "b": np.arange(21)})
    y = np.where(x.a >= 10, "high", "low")
    result = attack_table(lambda x: np.where(x.a + x.b >= 20, "high", "low"), x, y, eps=0.1)
    assert np.flatnonzero(~result.robust).tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": ["agee"]}, "Did you mean 'age'"),
        ({"bounds": {"age": (30, 40)}}, "outside its stated bounds"),
        ({"bounds": {"job": (0, 1)}}, "is a category"),
        ({"eps": 5}, "5/100"),
        ({"eps": -1}, "0 or more"),
        ({"norm": "l7"}, "no norm named"),
        ({"model": lambda x: np.where(x.rate > 0.5, np.nan, 1.5)}, "NaN"),
        ({"model": lambda x: x.salary}, "The model failed: AttributeError"),
        ({"model": LogisticRegression()}, "not a fitted classifier"),
        ({"y": [7] * 120}, "'7' is not among the classes"),
    ],
)
def test_bad_input_is_named(mixed, options, message):
    with pytest.raises(InputError, match=message):
        attack_table(**{"model": mixed_score, "x": mixed, "y": [0] * 120, "eps": 0.1} | options)
