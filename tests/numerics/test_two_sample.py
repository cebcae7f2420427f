import subprocess
import sys
import tracemalloc
from itertools import combinations, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

from trueup import InputError
from trueup.numerics import arrays
from trueup.numerics.dependence import Dependence, wild_process
from trueup.numerics.kernels import Gaussian
from trueup.numerics.two_sample import mmd, two_sample_test

NULLS = ["wild", "permutation"]


def normal(rows, width=3, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width))


def by_loops(x, y, width, reach=0):
    def mean(pairs):
        return np.mean([np.exp(-((a - b) ** 2).sum() / width) for a, b in pairs])

    far = [(y[i], y[j]) for i, j in permutations(range(len(y)), 2) if abs(i - j) > reach]
    return mean(permutations(x, 2)) + mean(far) - 2 * mean(product(x, y))


def drifting(random, rows=120):
    return wild_process(rows, 10, 2.5, random)


def in_bursts(random, rows=120):
    return random.normal(size=(rows // 4, 10)).repeat(4, axis=0)


def independent(random, rows=120):
    return random.normal(size=(rows, 10))


def alarms(draw, null, trials=300, shift=0):
    random, kernel = np.random.default_rng(1), Gaussian(20)
    pairs = ((independent(random, 60), draw(random) + shift) for _ in range(trials))
    tests = (two_sample_test(*p, kernel, null=null, draws=99, seed=i) for i, p in enumerate(pairs))
    return np.mean([test.p_value <= 0.05 for test in tests])


def test_the_gaussian_kernel_is_scikit_learns_even_far_from_the_origin():
    x, y = normal(7), normal(5, seed=1)
    assert Gaussian(4)(x + 1e8, y + 1e8) == pytest.approx(rbf_kernel(x, y, gamma=1 / 4), abs=1e-6)
    distances = [((a - b) ** 2).sum() for a, b in combinations(x, 2)]
    assert Gaussian.fit(x.repeat(9, axis=0)).width == pytest.approx(np.median(distances))


@given(st.integers(10, 16), st.integers(10, 16), st.floats(0.5, 20), st.integers(0, 99))
def test_a_double_loop_gives_the_same_statistic(n, m, width, seed):
    x, y, kernel = normal(n, seed=seed), normal(m, seed=seed + 1) + 0.5, Gaussian(width)
    expected = pytest.approx(by_loops(x, y, width), abs=1e-12)
    assert mmd(x, y, kernel).statistic == expected
    assert two_sample_test(x, y, kernel, null="permutation", draws=19).statistic == expected


def test_the_wild_statistic_leaves_out_dependent_pairs():
    x, y, kernel = normal(20, 30), normal(12, 30, seed=1).repeat(3, axis=0), Gaussian(60)
    assert Dependence.measure(kernel(x, x)).reach == 0
    assert Dependence.measure(kernel(y, y)).correlations == pytest.approx((2 / 3, 1 / 3), abs=0.07)
    found = two_sample_test(x, y, kernel)
    assert found.statistic == pytest.approx(by_loops(x, y, 60, reach=2))
    assert found.effective_rows == pytest.approx((20, 12), rel=0.1)


def test_mean_and_variance_match_the_closed_form_and_repeated_samples():
    found = [mmd(normal(80, 1, s), normal(50, 1, s + 999) + 1.5, Gaussian(2)) for s in range(400)]
    statistics = [each.statistic for each in found]
    assert np.mean(statistics) == pytest.approx(2 / 3**0.5 * (1 - np.exp(-2.25 / 6)), abs=0.015)
    assert np.mean([each.variance for each in found]) == pytest.approx(np.var(statistics), rel=0.2)


def test_the_permutation_p_value_is_that_of_every_deal():
    points = normal(20, 1) + np.repeat([[0], [0.9]], 10, axis=0)
    similarity = Gaussian(2)(points, points)
    signs = -np.ones((184_756, 20))
    np.put_along_axis(signs, np.array(list(combinations(range(20), 10))), 1, axis=1)
    every = ((signs @ similarity) * signs).sum(axis=1)  # with equal sizes, it ranks as the MMD
    found = two_sample_test(points[:10], points[10:], Gaussian(2), null="permutation", draws=9999)
    assert found.p_value == pytest.approx(np.mean(every >= every[0] - 1e-9), abs=0.01)


def test_the_wild_process_is_correlated_across_samples_and_not_across_draws():
    weights = wild_process(300, 300, 4, np.random.default_rng(0))
    assert np.mean(weights[1:] * weights[:-1]) == pytest.approx(np.exp(-1 / 4), abs=0.03)
    assert np.mean(weights[:, 1:] * weights[:, :-1]) == pytest.approx(0, abs=0.03)
    assert np.mean(weights**2) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("draw", [independent, drifting, in_bursts])
def test_the_wild_bootstrap_holds_its_level_and_keeps_its_power(draw):
    assert 0.015 <= alarms(draw, "wild") <= 0.085
    assert alarms(draw, "wild", trials=20, shift=0.5) >= 0.9


def test_permutation_holds_its_level_only_on_independent_rows():
    assert 0.02 <= alarms(independent, "permutation") <= 0.08
    assert alarms(drifting, "permutation", trials=30) > 0.5


@pytest.mark.parametrize("null", NULLS)
def test_the_size_of_the_blocks_changes_nothing(null, monkeypatch):
    x, y = normal(40), normal(15, seed=1).repeat(2, axis=0)
    whole = two_sample_test(x, y, null=null)
    monkeypatch.setattr(arrays, "WORKING_CELLS", 500)
    pieces = two_sample_test(x, y, null=null)
    assert (pieces.statistic, pieces.p_value) == pytest.approx((whole.statistic, whole.p_value))


@pytest.mark.parametrize("null", NULLS)
def test_the_kernel_matrix_is_never_held_whole(null, monkeypatch):
    monkeypatch.setattr(arrays, "WORKING_CELLS", 50_000)
    x = normal(4000, 2)
    tracemalloc.start()
    two_sample_test(x[:3900], x[3900:], null=null, draws=19)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(x) ** 2 / 3


@pytest.mark.parametrize("null", NULLS)
def test_constant_and_eight_bit_samples(null):
    black, white = np.zeros((20, 4, 4), np.uint8), np.full((30, 4, 4), 255, np.uint8)
    assert two_sample_test(white, white, null=null).p_value == 1
    assert two_sample_test(black, white, null=null).p_value == 0.001


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (normal(9), {}, "too small to test"),
        (normal(20, 4), {}, "rows of shape"),
        (normal(20) * np.nan, {}, "NaN"),
        ([["a"] * 3] * 20, {}, "must hold numbers"),
        ([[1], [1, 2]] * 10, {}, "differ in shape"),
        (normal(20), {"null": "wilde"}, "Did you mean 'wild'"),
        (normal(20), {"draws": 5}, "at least 19"),
    ],
)
def test_bad_input_is_named(second, options, message):
    with pytest.raises(InputError, match=message):
        two_sample_test(normal(20), second, **options)


def test_it_needs_no_pytorch():
    code = "import sys, trueup.robustness.sammd; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
