import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as peer
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, fisher_exact
from sklearn.metrics import accuracy_score, precision_score

from trueup import InputError
from trueup.bias import group_metrics, read_groups
from trueup.numerics.intervals import fisher_tail


def sample(seed, rows=400, classes=2):
    random = np.random.default_rng(seed)
    groups = pd.DataFrame({"a": random.choice(list("xyz"), rows), "b": random.choice([1, 2], rows)})
    labels = random.integers(0, classes, rows)
    wrong = random.random(rows) < np.where(groups["a"] == "x", 0.4, 0.2)
    return labels, np.where(wrong, random.integers(0, classes, rows), labels), groups


@pytest.mark.parametrize("columns", ["a", ["a", "b"]])
def test_rates_and_gaps_equal_fairlearns(columns):
    labels, predicted, groups = sample(0)
    ours, told = group_metrics(labels, predicted, groups[columns]), groups[columns]
    functions = {
        "rows": peer.count,
        "accuracy": accuracy_score,
        "selection_rate": peer.selection_rate,
        "true_positive_rate": peer.true_positive_rate,
        "false_positive_rate": peer.false_positive_rate,
        "precision": precision_score,
    }
    theirs = peer.MetricFrame(
        metrics=functions, y_true=labels, y_pred=predicted, sensitive_features=told
    )
    np.testing.assert_allclose(ours.by_group[list(functions)], theirs.by_group)
    for value, function in [
        (ours.gap("equalized-odds").value, peer.equalized_odds_difference),
        (ours.gap("equal-opportunity").value, peer.equal_opportunity_difference),
        (ours.gap("demographic-parity").value, peer.demographic_parity_difference),
        (ours.disparate_impact, peer.demographic_parity_ratio),
    ]:
        assert value == pytest.approx(function(labels, predicted, sensitive_features=told))


def test_many_classes_are_each_taken_against_the_rest():
    labels, predicted, groups = sample(1, classes=3)
    each = [
        peer.equalized_odds_difference(labels == k, predicted == k, sensitive_features=groups["a"])
        for k in range(3)
    ]
    found = group_metrics(labels, predicted, groups["a"])
    assert found.gap("equalized-odds").value == pytest.approx(max(each))
    assert len(found.by_group) == 9
    one = group_metrics(labels, predicted, groups["a"], positive=0)
    assert one.gap("equalized-odds").value == pytest.approx(each[0])


@given(st.integers(0, 1000), st.integers(20, 200), st.integers(2, 4))
def test_groups_add_up_and_intervals_hold_their_gaps(seed, rows, classes):
    labels, predicted, groups = sample(seed, rows, classes)
    found = group_metrics(labels, predicted, groups)
    overall = np.average(found.rates("accuracy")[:, 0], weights=found.groups.sizes)
    assert overall == pytest.approx((labels == predicted).mean())
    gap = found.gap("equalized-odds")
    assert 0 <= gap.low <= gap.value <= gap.high <= 1 + 1e-9


def test_gap_intervals_seldom_exclude_zero_between_like_groups():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        labels, predicted, _ = sample(random.integers(10**6), 300)
        groups = random.choice(6, 300, p=[0.5, 0.2, 0.1, 0.1, 0.08, 0.02])
        alarms += group_metrics(labels, predicted, groups).gap("equalized-odds").low > 0
    assert alarms <= 14


def test_a_tiny_group_has_a_wide_interval_and_no_positives_make_no_gap():
    labels = np.r_[np.arange(50) % 2, 0, 0]
    found = group_metrics(labels, labels, ["many"] * 50 + ["two"] * 2)
    two = found.by_group.loc["two"]
    wilson = binomtest(2, 2).proportion_ci(method="wilson")
    assert (two["accuracy_low"], two["accuracy_high"]) == pytest.approx(wilson)
    assert np.isnan(two["true_positive_rate"])
    assert found.gap("equalized-odds").value == 0
    assert found.gap("equalized-odds").high > 0.5
    assert np.isnan(found.gap("equal-opportunity").value)


@given(st.integers(1, 60), st.integers(1, 60), st.floats(0, 1), st.floats(0, 1))
def test_fishers_test_equals_scipys(rows, others, share, other_share):
    hits, more = round(rows * share), round(others * other_share)
    expected = fisher_exact([[hits, rows - hits], [more, others - more]], "greater").pvalue
    assert fisher_tail((hits, rows), (more, others)) == pytest.approx(expected)


def test_numbers_are_banded_also_as_text_and_blanks_are_a_group():
    ages = [*map(str, np.arange(400) % 40 + 20), "", "?"]
    groups = read_groups(ages)
    assert groups.names == ["20 to 29", "30 to 39", "40 to 49", "50 to 59", "(missing)"]
    assert groups.sizes.tolist() == [100, 100, 100, 100, 2]
    assert read_groups([1, 2, np.nan, 1]).names == ["1", "2", "(missing)"]
    assert len(read_groups(np.arange(400) % 40, bands=False).names) == 40


def test_among_thousands_of_groups_the_small_are_pooled():
    groups = read_groups(["big"] * 900 + ["other"] * 600 + [f"g{at}" for at in range(2000)])
    assert groups.names == ["big", "other", "(others)"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0, 1], ["a", "A "]), "only 'a'"),
        (([0, 1], [0, 1], [None, None]), "no values"),
        (([0, 1], [0, 1], ["a", "b", "c"]), "groups for 3"),
        (([0, 1], [0], ["a", "b"]), "one prediction a row"),
        (([0, 1], ["0", "1"], ["a", "b"]), "mix text and numbers"),
        (([0, np.nan], [0, 1], ["a", "b"]), "missing"),
        (([0, 1], [0, 1], ["a", "b"], 2), "not among"),
        (([0, 1] * 1500, [0, 1] * 1500, [f"g{at}" for at in range(3000)]), "3,000 values"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        group_metrics(*arguments)


def test_tiny_groups_rarely_show_a_gap_that_is_not_there():
    random, groups = np.random.default_rng(0), np.repeat(list("abcdefghijk"), [1000] + [3] * 10)
    labels = random.random((100, len(groups))) < 0.5
    predicted = labels ^ (random.random(labels.shape) < 0.03)
    gaps = [
        group_metrics(*pair, groups).gap("equalized-odds")
        for pair in zip(labels, predicted, strict=True)
    ]
    assert sum(gap.low > 0 for gap in gaps) <= 5


def test_scores_are_not_taken_for_predictions():
    with pytest.raises(InputError, match="look like scores"):
        group_metrics([0, 1, 0, 1], [0.2, 0.9, 0.4, 0.7], list("aabb"))
