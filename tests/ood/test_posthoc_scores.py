import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import nn

from trueup import InputError, ood
from trueup.ood.metrics import auroc_gain


@pytest.fixture
def layer():
    """Features after a ReLU, their labels, and an output layer."""
    random = np.random.default_rng(0)
    labels = np.arange(300) % 4
    features = np.maximum(random.normal(size=(300, 20)) + random.normal(size=(4, 20))[labels], 0)
    head = random.normal(size=(4, 20)) / 2, random.normal(size=4)
    return ood.Outputs(features, head=head), labels


def scored(score, outputs, labels):
    return score.fit(outputs[:250], labels[:250])(outputs[250:])


def test_logit_scores_follow_their_formulas(layer):
    logits = layer[0].logits.astype(float)
    probs = softmax(logits, axis=1)
    np.testing.assert_allclose(np.exp(-ood.msp(logits)), probs.max(axis=1))
    np.testing.assert_allclose(ood.energy(logits, 2), -2 * np.log(np.exp(logits / 2).sum(axis=1)))
    np.testing.assert_allclose(ood.msp(logits), ood.max_logit(logits) - ood.energy(logits))
    terms = (np.sort(probs) * (1 - np.sort(probs))) ** 0.1
    np.testing.assert_allclose(ood.gen(logits), terms.sum(axis=1))
    np.testing.assert_allclose(ood.gen(logits, top=2), terms[:, 2:].sum(axis=1))


@pytest.mark.parametrize("score", [ood.msp, ood.gen])
def test_confident_rows_do_not_tie(score):
    logits = np.array([[margin, 0, 0] for margin in (40, 80, 300)], np.float32)
    assert (np.diff(score(logits)) < 0).all()


def test_gradnorm_is_the_norm_that_autograd_finds(layer):
    outputs = layer[0][:5]
    expected = []
    for features in torch.tensor(outputs.features):
        weight, bias = (torch.tensor(part, requires_grad=True) for part in outputs.head)
        loss = -(weight @ features + bias).log_softmax(dim=0).mean()
        expected.append(-torch.autograd.grad(loss, weight)[0].abs().sum())
    np.testing.assert_allclose(ood.GradNorm()(outputs), expected, rtol=1e-4)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("normalised", [False, True])
def test_mahalanobis_is_scipys_distance(layer, relative, normalised):
    outputs, labels = layer
    x = outputs.features.astype(float)
    x /= np.linalg.norm(x, axis=1, keepdims=True) if normalised else 1
    known, y, new = x[:250], labels[:250], x[250:]
    means = np.stack([known[y == k].mean(axis=0) for k in range(4)])

    def squared(centres, residuals):
        precision = np.linalg.inv(np.cov(residuals.T, bias=True))
        return cdist(new, centres, "mahalanobis", VI=precision).min(axis=1) ** 2

    expected = squared(means, known - means[y]) - relative * squared([known.mean(axis=0)], known)
    found = scored(ood.Mahalanobis(relative, normalised), outputs, labels)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_knn_is_brute_force(layer):
    outputs, labels = layer
    cosines = cdist(outputs.features[250:], outputs.features[:250], "cosine")
    expected = np.sqrt(2 * np.sort(cosines)[:, 6])
    np.testing.assert_allclose(scored(ood.KNN(7), outputs, labels), expected, rtol=1e-4)


def test_vim_adds_the_residual_to_energy(layer):
    outputs, labels = layer
    weight, bias = outputs.head
    moved = outputs.features + np.linalg.lstsq(weight, bias)[0]
    principal = np.linalg.svd(moved[:250]).Vh[:8]
    residuals = np.linalg.norm(moved - moved @ principal.T @ principal, axis=1)
    alpha = outputs.logits[:250].max(axis=1).mean() / residuals[:250].mean()
    expected = (alpha * residuals + ood.energy(outputs.logits))[250:]
    np.testing.assert_allclose(scored(ood.ViM(8), outputs, labels), expected, atol=1e-3)
    with pytest.raises(InputError, match="rank, 20"):
        scored(ood.ViM(20), outputs, labels)


def test_fdbd_measures_the_way_to_each_boundary():
    head = np.array([[1.0, 0], [-1, 0], [0, 1]]), np.zeros(3)
    known = ood.Outputs([[1, 1], [-1, -1]], head=head)
    found = ood.FDBD().fit(known, np.array([0, 1]))(ood.Outputs([[4, 3]], head=head))
    assert found == pytest.approx(-(4 + 0.5**0.5) / 2 / 5)  # to x = 0 and to x = y


def test_scale_enlarges_features_by_their_flatness(layer):
    outputs = layer[0]
    (weight, bias), features = outputs.head, outputs.features
    for percentile, peaks in {0: 20, 0.85: 3}.items():
        ratio = features.sum(axis=1) / np.sort(features)[:, -peaks:].sum(axis=1)
        expected = ood.energy(features * np.exp(ratio)[:, None] @ weight.T + bias)
        np.testing.assert_allclose(ood.Scale(percentile)(outputs), expected, atol=1e-3)
    with pytest.raises(InputError, match="never negative"):
        ood.Scale()(ood.Outputs(-features, head=outputs.head))


def test_odin_steps_towards_confidence():
    torch.manual_seed(0)
    net, x = nn.Linear(6, 2), torch.randn(30, 6)
    plain = ood.Detector(net, "msp").scores(x)
    np.testing.assert_allclose(ood.Detector(net, ood.ODIN(0, 1)).scores(x), plain, rtol=1e-5)
    with torch.no_grad():
        lead = net(x).diff().abs()[:, 0] + 0.1 * net.weight.diff(dim=0).abs().sum()
    found = ood.Detector(net, ood.ODIN(0.1, 10)).scores(x)
    np.testing.assert_allclose(found, np.log1p(np.exp(-lead.numpy() / 10)), rtol=1e-5)


@pytest.mark.parametrize("name", sorted(ood.SCORES.keys() - {"odin"}))
def test_scores_survive_dead_units_few_rows_and_a_class_of_one(name):
    random = np.random.default_rng(1)
    labels = np.array([0] * 12 + [1] * 12 + [2])
    features = np.abs(3 * random.normal(size=(3, 80))[labels] + random.normal(size=(25, 80)))
    features[:, :10], features[:, 10] = 0, features[:, 11]
    head = features[[0, 12, 24]] / 50, np.zeros(3)
    new = np.vstack([features[:3], np.zeros(80), np.full(80, 30)])
    detector = ood.Detector(score=name).fit(ood.Outputs(features, head=head), labels)
    scores = detector.scores(ood.Outputs(new, head=head))
    assert np.isfinite(scores).all()
    assert scores[3:].max() > scores[:3].max()


@given(*[st.lists(st.integers(0, 9), min_size=1, max_size=60)] * 2)
def test_metrics_equal_scikit_learns_and_a_search_of_thresholds(known, foreign):
    found, truth = ood.separation(known, foreign), [0] * len(known) + [1] * len(foreign)
    assert found.auroc == pytest.approx(roc_auc_score(truth, known + foreign))
    assert found.aupr == pytest.approx(average_precision_score(truth, known + foreign))
    cuts = np.arange(-1, 10)[:, None]
    kept, accepted = (known <= cuts).mean(axis=1), (foreign <= cuts).mean(axis=1)
    assert found.fpr95 == pytest.approx(accepted[kept >= 0.95].min())
    assert found.rejected95 == pytest.approx(1 - kept[accepted <= 0.05].max())


def test_the_standard_error_of_a_gain_is_its_spread_over_samples():
    random = np.random.default_rng(0)

    def sample(rows, shifts):
        return random.normal(size=rows) + random.normal(size=(2, rows)) + np.c_[shifts]

    gains, errors = np.array(
        [auroc_gain(sample(90, [0, 0]), sample(50, [1, 2])) for _ in range(500)]
    ).T
    assert gains.mean() == pytest.approx(0.8413 - 0.6915, abs=0.01)
    assert errors.mean() == pytest.approx(gains.std(), rel=0.1)
