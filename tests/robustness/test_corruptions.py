import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from trueup import InputError
from trueup.robustness import corrupt_images, corrupt_texts
from trueup.robustness.corruptions import IMAGE_CORRUPTIONS, SEVERITIES, TYPO_RATES

PHOTO = load_sample_image("china.jpg")[100:228:2, 100:228:2].transpose(2, 0, 1)[None] / np.float32(
    255
)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", IMAGE_CORRUPTIONS)
def test_damage_grows_with_severity_and_leaves_an_image(kind, channels):
    photo = PHOTO[:, :channels].copy()
    damaged = [corrupt_images(photo, kind, severity) for severity in SEVERITIES]
    errors = [np.abs(image - photo).mean() for image in damaged]
    assert 0.005 < errors[0] < errors[1] < errors[2] < 0.3
    assert all(x.shape == photo.shape and 0 <= x.min() <= x.max() <= 1 for x in damaged)
    np.testing.assert_array_equal(photo, PHOTO[:, :channels])


def test_the_levels_are_as_stated():
    grey, dot = np.full((4, 1, 49, 49), 0.5), np.zeros((2, 1, 49, 49))
    assert corrupt_images(grey, "noise").std() == pytest.approx(0.08, rel=0.03)
    assert corrupt_images(PHOTO, "contrast").std() == pytest.approx(0.4 * PHOTO.std(), rel=1e-3)
    dot[0, 0, 24, 24] = 1
    blurred = corrupt_images(dot, "blur")
    spread = np.sqrt(blurred[0, 0].sum(axis=0) @ (np.arange(49) - 24) ** 2)
    assert spread == pytest.approx(0.14 * 7, rel=0.02)
    assert not blurred[1].any()


def test_typos_come_at_the_stated_rate():
    for severity, rate in zip(SEVERITIES, TYPO_RATES, strict=True):
        words = corrupt_texts(["parcel not 2024 " * 2000], severity)[0].split()
        assert 1 - words.count("parcel") / 2000 == pytest.approx(rate, abs=0.025)
        assert words.count("not") == words.count("2024") == 2000


def test_bad_input_is_named():
    with pytest.raises(InputError, match="Did you mean 'blur'"):
        corrupt_images(PHOTO, "blurr")
    with pytest.raises(InputError, match=r"lie in \[0, 1\]"):
        corrupt_images(255 * PHOTO, "blur")
