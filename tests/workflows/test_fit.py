import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import normalize
from synthetic import blobs, draw, scatter

import trueup
from trueup.workflows.fitting.catalogue import METHODS
from trueup.workflows.fitting.trusted import read_mask


def accuracy(model, x, truth):
    return np.mean(model.predict(x) == truth)


@pytest.fixture(scope="module")
def digits():
    """Real digits whose first 1,200 labels go to a look-alike class 35% of the time."""
    x, truth = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, truth = normalize(x[order]), truth[order]
    flips = 0.65 * np.eye(10) + 0.35 * np.eye(10)[[6, 7, 3, 8, 9, 6, 5, 1, 3, 4]]
    return x[:1200], draw(flips[truth[:1200]]), truth[:1200], x[1200:], truth[1200:]


def test_it_wins_back_most_of_what_wrong_labels_cost(digits):
    x, labels, truth, new, new_truth = digits
    noisy, clean = (
        accuracy(LogisticRegression(C=10, max_iter=500).fit(x, y), new, new_truth)
        for y in (labels, truth)
    )
    model = trueup.fit(x, labels)
    assert model.verification.chosen != "plain"
    assert accuracy(model, new, new_truth) - noisy > 0.6 * (clean - noisy)


def test_clean_data_gets_the_plain_model(digits):
    x, _, truth, new, new_truth = digits
    model = trueup.fit(x, truth)
    assert [trial.name for trial in model.verification.trials] == ["plain"]
    assert (
        accuracy(model, new, new_truth)
        > accuracy(LogisticRegression(C=10).fit(x, truth), new, new_truth) - 0.005
    )


def test_scores_sets_and_probabilities_are_about_true_classes_despite_noisy_labels():
    x, truth = blobs(40_000, 4, apart=3.5)
    model = trueup.fit(x[:20_000], scatter(truth[:20_000], 0.3))
    new, truth = model.assess(x[20_000:]), truth[20_000:]
    right = new["prediction"] == truth
    assert model.verification.shipped.score == pytest.approx(right.mean(), abs=0.04)
    assert new["confidence"].mean() == pytest.approx(right.mean(), abs=0.03)
    assert (
        0.89
        < np.mean(
            [label in labels for label, labels in zip(truth, new["prediction_set"], strict=True)]
        )
        < 0.99
    )
    assert new["prediction_set"].map(len).mean() < 1.5


@pytest.mark.parametrize("coverage", [0.9, 0.99])
def test_coverage_and_false_alarms_are_as_stated(coverage):
    x, truth = blobs(30_000, 5, apart=2)
    model = trueup.fit(x[:15_000], truth[:15_000])
    new = model.assess(x[15_000:], coverage=coverage, false_alarms=1 - coverage)
    covered = [
        label in labels for label, labels in zip(truth[15_000:], new["prediction_set"], strict=True)
    ]
    assert np.mean(covered) == pytest.approx(coverage, abs=0.02)
    assert new["ood"].mean() == pytest.approx(1 - coverage, abs=0.015)
    assert model.assess(x[:50] + 9)["ood"].all()
    pd.testing.assert_frame_equal(model.assess(x[:1]), model.assess(x[:900])[:1], rtol=1e-4)


def test_copies_cannot_flatter_the_held_out_score():
    random = np.random.default_rng(0)
    x, labels = (
        np.tile(random.normal(size=(200, 150)), (5, 1)),
        np.tile(random.integers(2, size=200), 5),
    )
    assert trueup.fit(x, labels).verification.trials[0].score < 0.75


def test_trusted_rows_judge_and_overrule_their_noisy_copies(digits):
    x, labels, truth, new, new_truth = digits
    model = trueup.fit(x, labels, clean=(x[:300], truth[:300]))
    checked = model.verification
    assert (checked.trusted, checked.held_out, checked.rows) == (True, 300, 1200)
    assert checked.shipped.low > 0
    assert accuracy(model, new, new_truth) > 0.9


def test_another_metric_changes_the_model():
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 3))
    y = draw(softmax(np.column_stack([np.zeros(12_000), 2 * x[:, 0] - 4]), axis=1))
    plain, balanced = (
        trueup.fit(x[:6000], y[:6000], metric=m) for m in ("accuracy", "balanced-accuracy")
    )
    scores = [
        balanced_accuracy_score(y[6000:], model.predict(x[6000:])) for model in (plain, balanced)
    ]
    assert scores[1] > scores[0] + 0.1


def test_a_table_with_an_interaction_gets_trees():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=3000), "b": random.choice(list("pqrs"), 3000)})
    truth = (frame["a"] > 0) ^ frame["b"].isin(["p", "r"])
    model = trueup.fit(frame[:2000], scatter(truth[:2000].to_numpy(int), 0.2) > 0)
    assert (model.verification.learner, model.classes_.tolist()) == ("LightGBM", [False, True])
    assert accuracy(model, frame[2000:], truth[2000:]) > 0.97


def test_a_copy_of_the_label_is_not_trained_on_unless_its_kind_is_given(pets):
    leaky = pets.assign(sound=pets["kind"].map({"cat": "purr", "dog": "bark"}))
    model = trueup.fit(leaky, "kind")
    assert model.verification.left_out == ["sound"]
    assert accuracy(model, pets[15:], pets["kind"][15:]) > 0.97
    assert trueup.fit(leaky, "kind", kinds={"sound": "category"}).verification.left_out == []


def test_rare_classes_and_unlabelled_rows(pets):
    pets.loc[20, "kind"], pets.loc[21, "kind"] = "owl", None
    model = trueup.fit(pets, "kind")
    assert (model.classes_.tolist(), model.verification.rows) == (["cat", "dog", "owl"], 299)
    np.testing.assert_allclose(model.predict_proba(pets).sum(axis=1), 1)


@pytest.mark.parametrize(
    "method", [*(m for m in METHODS if m != "rebias"), "co-teaching+forward+mixup"]
)
def test_every_method_trains_a_good_model(method):
    x, truth = blobs(700)
    mask = np.ones((3, 3)) if "mask" in method else None
    model = trueup.fit(
        x[:500],
        scatter(truth[:500], 0.05 if method == "db-vae" else 0.2),  # it favours wrong labels
        clean=(x[500:], truth[500:]),
        method=method,
        mask=mask,
        epochs=10,
    )
    assert [trial.name for trial in model.verification.trials] == ["plain", method]
    assert model.verification.trials[1].score > 0.9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "coteaching"}, "Did you mean 'co-teaching'"),
        ({"metric": "f1"}, "macro-f1"),
        ({"method": "masking"}, "needs --mask"),
        ({"fine_tune": True}, "texts or images"),
        ({"ignore": ["weight", "height", "coat", "indoor", "seen"]}, "no features"),
    ],
)
def test_bad_options_are_refused(pets, options, cause):
    with pytest.raises(trueup.InputError, match=cause):
        trueup.fit(pets, "kind", **options)


def test_given_probabilities_cannot_carry_held_out_labels_into_the_trials(digits):
    x, labels, *_ = digits
    given = trueup.fit(x, labels, probs=trueup.labels.denoised_probs(labels, x))
    assert given.verification.trials == trueup.fit(x, labels).verification.trials


@pytest.mark.parametrize("seed", range(4))
def test_weak_features_are_not_credited_with_a_corrected_score(seed):
    x, truth = blobs(800, 2, apart=1.2, seed=seed)
    checked = trueup.fit(x, scatter(truth, 0.35)).verification
    assert not checked.corrected
    assert checked.shipped.score < 0.75


def test_a_masks_rows_and_columns_bind_by_name():
    pd.DataFrame([[0, 1], [1, 1]], index=["b", "a"], columns=["a", "b"]).to_csv("mask.csv")
    assert read_mask("mask.csv", ["a", "b"]).tolist() == [[1, 1], [0, 1]]
