import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from synthetic import blobs, crowd, one_class_rules, scatter

from trueup import InputError
from trueup.models.linear import LinearSolver
from trueup.models.wide import Wide
from trueup.numerics.likelihood import softmax
from trueup.weak import LinearHead, LocalBoost, read_votes
from trueup.weak.regions import error_region, fit_source_function, source_matches


def task(rows=900, seed=0):
    """Weak rows with their votes, clean rows, and test rows."""
    x, labels = blobs(rows + 600, apart=3, seed=seed)
    votes = one_class_rules(labels[:rows], [0.4] * 6, [0.06] * 6)
    clean, test = slice(rows, rows + 100), slice(rows + 100, None)
    return (x[:rows], votes, x[clean], labels[clean]), x[test], labels[test]


def test_with_one_source_and_no_regions_the_weights_are_adaboost_s():
    x, labels = blobs(400, apart=2.5)
    noisy, stump = scatter(labels, 0.2), DecisionTreeClassifier(max_depth=2, random_state=0)
    theirs = AdaBoostClassifier(stump, n_estimators=6).fit(x, noisy).estimator_weights_
    ours = LocalBoost(stump, rounds=5, radius=None, perturbations=0)
    ours.fit(x, noisy[:, None], x[:30] + 1, labels[:30])
    assert np.allclose(ours.weights_, theirs / theirs.sum())


def test_a_region_equals_a_brute_force_filter():
    points, anchors = np.random.default_rng(0).normal(size=(2, 200, 3))
    distances, radii = cdist(anchors[:3], points), np.array([1.0, 0.7, 0.0])
    inside = (distances <= radii[:, None]).any(axis=0)
    inside[distances.argsort(axis=1)[:, :4]] = True
    assert np.array_equal(error_region(points, anchors[:3], radii, 4), inside)


def test_learners_see_only_weak_rows_in_regions_that_shrink():
    seen = []

    class Recorder(LogisticRegression):
        def fit(self, x, y):
            seen.append(x)
            return super().fit(x, y)

    x, labels = blobs(1_100, classes=2, apart=2)
    model = LocalBoost(Recorder(), neighbours=5)
    model.fit(x[100:], scatter(labels[100:], 0.2)[:, None], x[:100], labels[:100])
    assert cdist(np.concatenate(seen), x[:100]).min() > 0.1
    assert len(seen[1]) > 5 * len(seen[-1])


def test_the_clean_loss_never_rises_and_is_the_model_s_own():
    fitting, *_ = task()
    model = LocalBoost().fit(*fitting)
    assert len(model.clean_losses_) == 31
    assert (np.diff(model.clean_losses_) <= 1e-9).all()
    chosen = model.predict_proba(fitting[2])[np.arange(100), fitting[3]]
    assert -np.log(chosen).mean() == pytest.approx(model.clean_losses_[-1], abs=1e-4)


def test_local_learners_fit_what_one_linear_learner_cannot():
    x = np.random.default_rng(0).uniform(-1, 1, (3_000, 2))
    labels = (x[:, 0] * x[:, 1] > 0).astype(int)
    noisy = scatter(labels, 0.15)
    votes = np.column_stack([np.where(side, noisy, -1) for side in (x[:, 0] > 0, x[:, 0] <= 0)])

    def score(**settings):
        model = LocalBoost(**settings).fit(x[:2_000], votes[:2_000], x[-150:], labels[-150:])
        return model.score(x[2_000:-150], labels[2_000:-150])

    assert score() > 0.9 > 0.75 > score(rounds=0)
    assert score(gate=False) < 0.8


def test_the_source_function_finds_where_each_source_votes():
    x, place = blobs(900, apart=6)
    votes = np.where(place[:, None] == np.arange(12) % 3, crowd(900, [0.8] * 12)[0], -1)
    matches = source_matches(read_votes(votes), x, 3, 0)
    assert (matches.sum(axis=1) == 1).all()
    sources = softmax(fit_source_function(x, matches, 0).logits(x))
    assert sources[matches].mean() > 0.95


@pytest.mark.parametrize("learner", [None, LinearSVC(), DecisionTreeClassifier(max_depth=4)])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_any_learner_and_any_labels(learner, form):
    (x, votes, clean_x, clean_y), test_x, test_y = task()
    names = np.array(["c", "a", "b", None])
    model = LocalBoost(learner, rounds=1).fit(form(x), names[votes], form(clean_x), names[clean_y])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.score(form(test_x), names[test_y]) > 0.75


def test_rows_and_votes_must_line_up():
    (x, votes, *clean), *_ = task()
    with pytest.raises(InputError, match="900 rows of votes for 899 rows"):
        LocalBoost().fit(x[1:], votes, *clean)


def test_the_head_is_weighted_logistic_regression():
    x, labels = blobs(300, apart=2)
    x /= np.sqrt(x.var(axis=0).sum())
    weights = np.random.default_rng(0).uniform(0.2, 3, 300)
    theirs = LogisticRegression(C=2, tol=1e-8).fit(x, labels, weights).predict_proba(x)
    for form in (np.asarray, csr_array):
        ours = LinearHead(0.5).fit(form(x), labels, weights).predict_proba(form(x))
        assert np.abs(ours - theirs).max() < 0.02


def test_a_sparse_part_is_as_good_as_dense_columns():
    x, labels = blobs(300, apart=2)
    x = (x / np.sqrt(x[:, 4:].var(axis=0).sum())).astype(np.float32)
    x[:, 1] = 0
    both = Wide(csr_array(x[:, :4]), x[:, 4:])
    ours = softmax(LinearSolver(both, 3).fit(slice(None), np.eye(3)[labels], 0.5).logits(both))
    assert np.abs(ours - LogisticRegression(C=2).fit(x, labels).predict_proba(x)).max() < 0.02
