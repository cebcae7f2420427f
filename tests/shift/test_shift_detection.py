import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from scipy.stats import chi2_contingency, ks_2samp
from synthetic import blobs

from trueup.errors import InputError
from trueup.shift import detect_shift, diagnose_shift, drift_over_time
from trueup.shift.columns import compare_counts
from trueup.shift.timeline import split_in_time


def people(rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.normal(40, 10, rows),
            "city": random.choice(["Oslo", "Rome", "Lima"], rows),
            "member": random.random(rows) < 0.4,
            "version": 3.0,
        }
    )


@pytest.mark.parametrize("apart", [0.5, 2, 10])
def test_the_distance_is_the_total_variation_of_two_gaussians(apart):
    old, new = np.random.default_rng(0).normal([[0], [apart]], size=(2, 3000))
    found, best_error = detect_shift(old, new), ndtr(-apart / 2)
    assert found.matters
    assert found.distance == pytest.approx(1 - 2 * best_error, abs=0.035)
    assert found.separation.proxy_a_distance == pytest.approx(2 * (1 - 2 * best_error), abs=0.07)
    assert found.separation.overlaps == (apart < 10)


def test_column_figures_are_those_of_scipy():
    old, new = people(400, 0), people(300, 1).assign(age=lambda f: f["age"].round() + 4)
    age, oracle = detect_shift(old, new).columns[0], ks_2samp(old["age"], new["age"])
    assert (age.name, age.drifted) == ("age", True)
    assert age.distance == pytest.approx(oracle.statistic)
    assert np.log(age.p_value) == pytest.approx(np.log(oracle.pvalue), rel=0.1)
    counts = np.array([[500, 300, 200], [400, 300, 300]])
    distance, p_value = compare_counts(*counts)
    assert p_value == pytest.approx(chi2_contingency(counts).pvalue)
    assert distance == pytest.approx(0.1, abs=0.005)


def test_random_splits_raise_no_alarm_despite_rare_levels_and_copies():
    random = np.random.default_rng(0)
    frame = people(500, 0).assign(code=[f"c{k}" for k in random.zipf(1.3, 500)])
    frame = pd.concat([frame, frame[:250]])
    splits = (frame.sample(frac=1, random_state=seed) for seed in range(10))
    assert not any(detect_shift(rows[:500], rows[500:]).matters for rows in splits)


def test_a_sample_does_not_differ_from_itself():
    x = np.random.default_rng(0).normal(size=(200, 50))
    found = detect_shift(x, x)
    assert (found.matters, found.distance) == (False, 0)


def test_a_change_that_no_single_column_shows_is_found():
    old, noise = np.random.default_rng(0).normal(size=(2, 600, 2))
    found = detect_shift(old, np.column_stack([noise[:, 0], noise @ [0.9, 0.19**0.5]]))
    assert found.matters
    assert found.drifted == []


@pytest.mark.parametrize(
    ("change", "column", "words"),
    [
        ({"age": 0.0}, "age", "stuck at 0"),
        ({"age": np.nan}, "age", "missing went from 0.0% to 100.0%"),
        ({"age": lambda f: f["age"].mask(f.index < 25)}, "age", "missing went from 0.0% to 5.0%"),
        ({"city": lambda f: f["city"].mask(f.index < 25, "Mars")}, "city", "'Mars' went from 0.0%"),
        ({"age": lambda f: f["age"].mask(f.index < 25, -999)}, "age", "5.0% lie below the old"),
        ({"version": 4.0}, "version", "stuck at 4"),
    ],
)
def test_broken_columns_are_named(change, column, words):
    found = detect_shift(people(500, 0), people(500, 1).assign(**change))
    assert found.drifted == [column]
    assert words in found.columns[0].change


def test_respelt_categories_and_later_dates_are_not_drift():
    days = pd.Series(pd.date_range("2020-01-01", periods=1000))
    old = people(500, 0).assign(day=days[:500].to_numpy())
    new = people(500, 1).assign(day=days[500:].to_numpy())
    new = new.assign(city=new["city"].str.upper(), member=new["member"].astype(int))
    found = detect_shift(old, new)
    assert found.matters is False
    assert [column.name for column in found.columns if column.later] == ["day"]
    assert not any(column.new_categories for column in found.columns)


@pytest.mark.parametrize("broken", [pd.NaT, pd.Timestamp("1970-01-01")])
def test_later_dates_do_not_hide_broken_ones(broken):
    days = pd.Series(pd.date_range("2020-01-01", periods=1000))
    frame = people(1000, 0).assign(day=days.mask(days.index >= 900, broken))
    assert detect_shift(frame[:500], frame[500:]).drifted == ["day"]


def test_a_second_date_that_follows_the_time_is_not_drift():
    opened = pd.Series(pd.date_range("2020-01-01", periods=900))
    delays = pd.to_timedelta(np.random.default_rng(0).integers(0, 500, 900), "D")
    periods = drift_over_time(people(900, 0).assign(closed=opened + delays), opened)
    assert not any(period.drifted for period in periods)


def test_few_rows_can_show_a_shift_but_not_rule_one_out():
    x = np.random.default_rng(0).normal(size=(515, 5))
    assert detect_shift(x[:500], x[500:]).matters is None
    assert detect_shift(x[:500], x[500:] + 3).matters
    with pytest.raises(InputError, match="too small"):
        detect_shift(x[:500], x[-3:])


@pytest.mark.parametrize("kind", ["none", "label", "covariate", "domain"])
def test_the_kind_of_shift_is_told(kind):
    x, y = blobs(6000, apart=2.5)
    chance = np.random.default_rng(1).random(4000)
    rates = {"label": np.take([1, 0.3, 0.1], y[2000:]), "covariate": ndtr(2 * x[2000:, 0])}
    new = 2000 + np.flatnonzero(chance < rates.get(kind, 0.5))
    found = diagnose_shift(x[:2000], y[:2000], x[new] + 9 * (kind == "domain"))
    assert found.kind == kind
    if kind == "domain":
        assert found.weights is None
        return
    assert found.target_priors == pytest.approx(np.bincount(y[new]) / len(new), abs=0.03)
    truth = np.mean(found.target_probs.argmax(axis=1) == y[new])
    assert found.estimated_accuracy == pytest.approx(truth, abs=0.03)


def test_a_rare_class_that_triples_matters_though_the_distance_is_small():
    random = np.random.default_rng(0)
    old, new = random.random(4000) < 0.02, random.random(4000) < 0.06
    found = diagnose_shift(random.normal(4.0 * old), old, random.normal(4.0 * new))
    assert (found.kind, found.shift.matters) == ("label", True)
    assert found.shift.distance < 0.1


def test_drift_over_time_is_placed_in_its_period():
    x, y = blobs(1200, classes=2, dimensions=4)
    times = np.random.default_rng(0).permutation(1200)
    late = times >= 800
    assert not any(period.drifted for period in drift_over_time(x, times, y))
    moved = drift_over_time(x + late[:, None], times)
    assert [period.drifted for period in moved] == [False] * 4 + [True] * 2
    last = drift_over_time(x, times, np.where(late, 1 - y, y))[-1]
    assert (last.start, last.accuracy_fell, last.shift.matters) == (1000, True, False)


def test_periods_keep_equal_times_together_and_skip_missing_ones():
    times = pd.Series([1.0] * 500 + [2.0] * 3 + [np.nan] * 7 + [3.0] * 400)
    assert [len(rows) for rows in split_in_time(times)] == [503, 400]
    with pytest.raises(InputError, match="two periods"):
        drift_over_time(np.ones((50, 1)), np.zeros(50))
