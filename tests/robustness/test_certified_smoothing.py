import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from trueup.errors import InputError
from trueup.robustness.certificates import NoiseTraining, SmoothedClassifier
from trueup.robustness.certificates.smoothing import certified_radius
from trueup.training import train


def plane(x):
    """One logit, which is the distance to the boundary."""
    return x @ x.new_tensor([0.6, -0.8])


def test_a_linear_models_radius_approaches_the_true_distance_from_below():
    distances = np.array([-0.9, -0.3, 0.2, 0.6])
    x, smoothed = np.outer(distances, [0.6, -0.8]), SmoothedClassifier(plane, 0.5, batch_size=9999)
    few, many = (smoothed.certify(x, draws=draws) for draws in (300, 100_000))
    assert many.prediction.tolist() == [0, 0, 1, 1]
    assert (few.radius < many.radius).all()
    assert (many.radius < np.abs(distances)).all()
    assert many.radius == pytest.approx(np.abs(distances), abs=0.025)
    assert many.accuracy_at([0, 0, 1, 0], 0.25) == 0.5


@pytest.mark.parametrize("distance", [0.0, 0.4])
def test_a_radius_is_too_large_on_no_more_than_alpha_of_the_rows(distance):
    x = np.full((2000, 1), distance) * [0.6, -0.8]
    result = SmoothedClassifier(plane, 0.5, alpha=0.1).certify(x, draws=100)
    assert 0.04 < (result.radius > distance).mean() < 0.12


def test_the_radius_follows_the_exact_binomial_limit():
    limit = stats.binomtest(930, 1000, alternative="greater").proportion_ci(0.999).low
    radii = certified_radius([930, 0], 1000, 0.25, 0.001)
    assert radii.tolist() == pytest.approx([0.25 * stats.norm.ppf(limit), -np.inf])


def test_it_abstains_on_the_boundary():
    smoothed, x = SmoothedClassifier(plane, 0.5), [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
    result = smoothed.certify(x, draws=1000)
    assert smoothed.predict(x).tolist() == result.prediction.tolist() == [-1, 1, 0]
    assert result.radius[0] == 0
    assert result.accuracy_at([-1, 1, 0], 0) == pytest.approx(2 / 3)


def test_the_certificate_is_for_the_smoothed_classifier_and_not_the_network():
    def spike(x):
        return 20 * (0.01 - x.abs())

    assert spike(torch.zeros(1, 1)) > 0
    result = SmoothedClassifier(spike, 1.0).certify([[0.0]], draws=2000)
    assert result.prediction[0] == 0
    assert result.radius[0] > 1


def test_noise_training_enlarges_the_certified_radii():
    torch.manual_seed(0)
    y = torch.arange(512) % 2
    x = (2 * y[:, None] - 1) * torch.tensor([1.0] + [0.02] * 40)
    x[:, 0] += 0.5 * torch.randn(512)
    accuracies = []
    for methods in [], [NoiseTraining(0.5)]:
        net = nn.Sequential(nn.Linear(41, 16), nn.ReLU(), nn.Linear(16, 2))
        train(net, (x, y), methods, epochs=20, learning_rate=0.02)
        result = SmoothedClassifier(net, 0.5).certify(x[:100], draws=500)
        accuracies.append(result.accuracy_at(y[:100], 0.4))
    assert accuracies[0] < 0.4 < 0.75 < accuracies[1]


def test_a_seed_repeats_and_the_callers_generator_is_left_alone():
    smoothed, x, state = SmoothedClassifier(plane, 0.5), torch.eye(2), torch.get_rng_state()
    first, again, other = (smoothed.certify(x, draws=500, seed=seed).radius for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: SmoothedClassifier(plane, 0), "sigma"),
        (lambda: SmoothedClassifier(plane, 1, alpha=1), "alpha"),
        (lambda: SmoothedClassifier(plane, 1).certify([[0, 1]], draws=0), "draws"),
        (lambda: SmoothedClassifier(plane, 1).predict([[0, np.nan]]), "NaN"),
        (lambda: SmoothedClassifier(plane, 1).predict(3), "shape"),
        (lambda: NoiseTraining(-1), "sigma"),
    ],
)
def test_bad_arguments_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
