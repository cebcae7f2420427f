import numpy as np
import pytest
from sklearn.datasets import load_digits
from synthetic import blobs

from trueup.ood import find_outliers


@pytest.mark.parametrize("rows", [300, 5000])
@pytest.mark.parametrize("dimensions", [8, 128])
def test_clean_clusters_have_next_to_no_outliers(rows, dimensions):
    assert find_outliers(blobs(rows, dimensions=dimensions)[0]).flagged.mean() < 0.004


def test_static_among_real_digits_is_found():
    static = np.random.default_rng(0).uniform(0, 16, (20, 64))
    found = find_outliers(np.vstack([static, load_digits().data]))
    assert found.flagged[:20].all()
    assert found.flagged[20:].sum() <= 2


def test_a_clump_of_outliers_cannot_vouch_for_itself():
    points = blobs(20_000, dimensions=32)[0]
    points[:12] = points[:12] * 0.1 + 3
    assert find_outliers(points).flagged[:12].all()


def test_the_edges_of_a_grid_are_not_outliers():
    grid = np.indices((30, 30)).reshape(2, -1).T.astype(float)
    assert find_outliers(np.vstack([grid, [90, 90]])).flagged.nonzero()[0].tolist() == [900]
