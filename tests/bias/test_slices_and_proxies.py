import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score

from trueup import InputError
from trueup.bias import find_slices, joint_proxy_score, measure_staleness, proxy_scores


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "income": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(10, 1, rows)),
            "city": random.choice(["Oslo", "Lima", "Pune", "Kobe"], rows),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        }
    )


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("city == 'Lima' and age >= 60", ["city is 'Lima'", "age >= "]),
        ("income != income", ["income is missing"]),
        ("30 <= age < 42", [" <= age < "]),
        ("joined >= '2022-02-01'", ["joined >= 2022-0"]),
    ],
)
def test_a_planted_rule_is_found(rule, words):
    frame = table(4000)
    planted = frame.eval(rule).to_numpy()
    wrong = np.random.default_rng(1).random(4000) < np.where(planted, 0.5, 0.05)
    found = find_slices(frame, wrong)[0]
    assert all(word in found.description for word in words)
    assert (found.members & planted).sum() / (found.members | planted).sum() > 0.7
    assert found.low > found.elsewhere


def test_a_rule_says_exactly_which_rows_it_holds():
    frame = table(3000)[["income"]].dropna()
    wrong = np.random.default_rng(1).random(len(frame)) < 0.05 + 0.5 * (frame["income"] > 60_000)
    found = find_slices(frame, wrong)[0]
    assert np.array_equal(found.members, frame.eval(found.description))


def test_a_planted_cluster_is_found_among_embeddings():
    random = np.random.default_rng(0)
    points, planted = random.normal(size=(4000, 64)) + 100, np.arange(4000) < 120
    points[planted, :8] += 2.5
    found = find_slices(points, random.random(4000) < np.where(planted, 0.5, 0.04))[0]
    assert (found.members & planted).sum() / (found.members | planted).sum() > 0.6
    assert planted[found.typical[:5]].all()


def test_errors_at_random_seldom_make_a_slice():
    random, frame = np.random.default_rng(0), table(600)
    inputs = [frame, random.normal(size=(600, 8))] * 50
    assert sum(bool(find_slices(x, random.random(600) < 0.2, level=0.05)) for x in inputs) <= 6


def test_what_was_expected_is_no_slice():
    frame = table(4000)
    chances = np.where(frame["age"] > 60, 0.5, 0.05)
    wrong = np.random.default_rng(1).random(4000) < chances
    assert find_slices(frame, wrong)
    assert not find_slices(frame, wrong, expected=chances)
    with pytest.raises(InputError, match="a row for each"):
        find_slices(frame, wrong[:5])


def test_proxy_scores_are_theils_u_and_ids_score_nothing():
    frame = table(6000).assign(name=[f"n{at}" for at in range(6000)])
    groups = np.random.default_rng(1).random(6000) < np.where(frame["city"] == "Oslo", 0.9, 0.1)
    scores = proxy_scores(frame, groups)
    exact = mutual_info_score(groups, frame["city"]) / mutual_info_score(groups, groups)
    assert scores["city"] == pytest.approx(exact, abs=0.01)
    assert scores.drop("city").max() < 0.01
    one_hot = pd.get_dummies(frame["city"]).to_numpy(float)
    assert joint_proxy_score(one_hot, groups) == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize("turn", [0.0, 1.5])
def test_old_rows_are_stale_only_if_the_rule_has_turned(turn):
    x, times = np.random.default_rng(0).normal(size=(1200, 2)), np.linspace(0, 1, 1200)
    y = x[:, 0] * np.cos(turn * times) + x[:, 1] * np.sin(turn * times) > 0

    def predict(training, tested):
        assert not set(training) & set(tested)
        return LogisticRegression().fit(x[training], y[training]).predict(x[tested])

    found = measure_staleness(times, y, predict)
    assert (found.p_value < 0.005) == (found.recent - found.old > 0.2) == bool(turn)
    assert measure_staleness(np.ones(1200), y, predict) is None
