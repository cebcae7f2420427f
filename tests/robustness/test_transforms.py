import colorsys
import io
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, optimize
from sklearn.datasets import load_digits
from torch import nn

from trueup import InputError
from trueup.robustness import PGD, evaluate
from trueup.robustness.transforms import (
    JPEG,
    Averaged,
    BaRT,
    BitDepth,
    CropRescale,
    Distillation,
    Quilting,
    TotalVariation,
    barrage,
    colours,
    denoisers,
    distil,
)
from trueup.robustness.transforms.quilting import cheapest_seam, stitch
from trueup.robustness.transforms.variation import minimise_variation
from trueup.training import train

CHANGES = [change for group in barrage.GROUPS.values() for change in group]
BUILDERS = {
    "crop": lambda clean: CropRescale(0.9),
    "bits": lambda clean: BitDepth(),
    "jpeg": lambda clean: JPEG(),
    "variation": lambda clean: TotalVariation(keep=0.8, steps=8),
    "quilting": lambda clean: Quilting(clean, size=3, overlap=1, neighbours=2, patches=1000),
    "bart": lambda clean: BaRT(2),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pictures(rows=4, channels=3, height=12, width=10):
    coarse = torch.rand(rows, channels, 4, 4)
    smooth = nn.functional.interpolate(coarse, (height, width), mode="bilinear")
    return 0.9 * smooth + 0.1 * torch.rand_like(smooth)


def dense():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    return torch.tensor(x / 16).float().view(-1, 1, 8, 8), torch.tensor(y)


@pytest.fixture(scope="module")
def net(digits):
    train(net := dense(), digits, epochs=8, learning_rate=0.01, device="cpu")
    return net


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(5, 3, 12, 10), (1, 1, 4, 7), (0, 3, 8, 8)])
def test_each_keeps_shape_type_and_range_and_repeats_under_a_seed(name, dtype, shape):
    x, transform = torch.rand(shape).to(dtype), BUILDERS[name](pictures(channels=shape[1])).eval()
    before, outputs = x.clone(), []
    for _ in range(2):
        torch.manual_seed(1)
        outputs.append(transform(x))
    assert torch.equal(*outputs)
    assert torch.equal(x, before)
    assert (outputs[0].shape, outputs[0].dtype) == (x.shape, dtype)
    assert ((outputs[0] >= 0) & (outputs[0] <= 1)).all()


@given(st.integers(1, 8))
def test_bit_depth_is_idempotent_and_has_two_to_the_bits_levels(bits):
    ramp = torch.linspace(0, 1, 1024).view(1, 1, 32, 32)
    reduced = BitDepth(bits)(ramp)
    assert len(reduced.unique()) == 2**bits
    assert torch.equal(BitDepth(bits)(reduced), reduced)
    assert (reduced - ramp).abs().max() <= 0.5 / (2**bits - 1) + 1e-6


def test_jpeg_is_pillows():
    pixels = (255 * pictures(1)).byte()
    Image.fromarray(pixels[0].permute(1, 2, 0).numpy()).save(
        file := io.BytesIO(), "JPEG", quality=60
    )
    found = (255 * JPEG(60)(pixels / 255)).round()[0].permute(1, 2, 0)
    assert np.array_equal(found, np.asarray(Image.open(file)))


def test_a_crop_of_a_ramp_is_a_shallower_ramp_at_a_place_of_its_own():
    ramp = torch.linspace(0, 1, 21).expand(50, 1, 9, 21)
    crops = CropRescale(0.5)(ramp)
    assert torch.allclose(crops[..., 1:-1].diff(), torch.tensor(0.5 / 20), atol=1e-5)
    assert crops[..., 0].min() < 0.05 < 0.45 < crops[..., 0].max()
    assert torch.allclose(CropRescale(1)(ramp), ramp, atol=1e-5)


def test_averaging_takes_the_mean_of_the_probabilities():
    random, x = nn.Sequential(CropRescale(), dense()), pictures(3, 1, 8, 8)
    torch.manual_seed(1)
    expected = torch.stack([random(x).softmax(dim=1) for _ in range(5)]).mean(dim=0)
    torch.manual_seed(1)
    assert torch.allclose(Averaged(random, 5)(x).exp(), expected, atol=1e-6)


def test_total_variation_reaches_the_minimum_that_scipy_finds():
    x = pictures(1, 1, 6, 7).double()
    kept = (torch.rand_like(x) < 0.5).double()

    def objective(values):
        u = torch.as_tensor(values).view(x.shape).detach().requires_grad_()
        across, down = u.diff(dim=3, append=u[..., -1:]), u.diff(dim=2, append=u[..., -1:, :])
        total = (kept * (u - x) ** 2).sum() + 0.03 * (across**2 + down**2 + 1e-10).sqrt().sum()
        return total.item(), torch.autograd.grad(total, u)[0].flatten().numpy()

    least = optimize.minimize(objective, x.flatten().numpy(), jac=True, method="L-BFGS-B").fun
    assert objective(minimise_variation(x, kept, 0.03, 500))[0] == pytest.approx(least, rel=2e-3)
    assert objective(minimise_variation(x, kept, 0.03, TotalVariation().steps))[0] < 1.05 * least


@given(st.floats(0, 1), st.floats(0.01, 1))
def test_a_constant_image_is_a_fixed_point_of_total_variation(value, keep):
    x = torch.full((2, 3, 6, 5), value)
    assert torch.allclose(TotalVariation(keep, steps=5)(x), x, atol=1e-5)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_the_seam_is_the_cheapest_of_all(height, width, seed):
    costs = torch.rand(height, width, generator=torch.Generator().manual_seed(seed))
    paths = product(range(width), repeat=height)
    joined = [path for path in paths if all(abs(a - b) <= 1 for a, b in pairwise(path))]
    best = min(joined, key=lambda path: costs[range(height), path].sum())
    assert tuple(cheapest_seam(costs).tolist()) == best


def test_pieces_are_joined_where_they_agree():
    left = torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6]])
    right = torch.tensor([[0, 5, 9, 9, 9, 9], [0, 0, 6, 9, 9, 9]])
    joined = stitch(torch.stack([left, right])[:, None].float(), overlap=3)
    assert joined[0].tolist() == [[1, 2, 3, 4, 5, 9, 9, 9, 9], [1, 2, 3, 4, 5, 6, 9, 9, 9]]


def test_quilting_with_an_images_own_patches_restores_it():
    x = pictures(2, 3, 11, 14)
    noisy = (x + 0.02 * torch.randn_like(x)).clamp(0, 1)
    assert torch.equal(Quilting(x)(noisy), x)
    random = Quilting(x, neighbours=3)(noisy)
    assert torch.isin(random, x).all()
    assert not torch.equal(random, x)


def test_bart_has_25_transforms_in_ten_groups_and_with_none_changes_nothing():
    assert (len(CHANGES), len(barrage.GROUPS)) == (25, 10)
    assert torch.equal(BaRT(0)(x := pictures()), x)


def test_bart_draws_distinct_groups_in_any_order_for_each_image(monkeypatch):
    def stamp(digit):
        return lambda images: images / 10 + digit / 10

    groups = {"a": (stamp(1),), "b": (stamp(2), stamp(3)), "c": (stamp(4),)}
    monkeypatch.setattr(barrage, "GROUPS", groups)
    x = torch.linspace(0, 0.4, 200).view(-1, 1, 1, 1).expand(-1, 3, 4, 4)
    stamps = 100 * BaRT(2, groups)(x) - x
    assert set(stamps.round().unique().tolist()) == {12, 13, 14, 21, 24, 31, 34, 41, 42, 43}
    assert torch.allclose(stamps, stamps.round(), atol=1e-4)  # each image is still in its place


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.__name__)
def test_each_of_barts_transforms_alters_images_mildly_and_passes_a_gradient(change):
    x = pictures(16).requires_grad_()
    changed = change(x)
    assert changed.shape == x.shape
    assert 1e-4 < (changed - x).abs().mean() < 0.2
    assert torch.corrcoef(torch.stack([changed.flatten(), x.flatten()]))[0, 1] > 0.5
    assert (torch.autograd.grad(changed.sum(), x)[0].abs().sum(dim=(1, 2, 3)) > 0).all()
    flat = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).repeat(1, 3, 5, 4).requires_grad_()
    assert torch.autograd.grad((changed := change(flat)).sum(), flat)[0].isfinite().all()
    assert changed.isfinite().all()


def test_colour_shifts_match_their_definitions(monkeypatch):
    x = pictures(1)
    monkeypatch.setattr(colours, "uniform", lambda images, *_: torch.zeros(1, 3, 1, 1))
    for shift in colours.shift_xyz, colours.shift_lab, colours.shift_yuv:
        assert torch.allclose(shift(x), x, atol=1e-4)
    monkeypatch.setattr(colours, "uniform", lambda *_: torch.tensor([10.0, 0, 0]).view(1, 3, 1, 1))
    lighter = colours.shift_lab(torch.full((1, 3, 1, 1), 0.4663))  # from L = 50 to 60
    assert lighter.flatten().tolist() == pytest.approx([0.5668] * 3, abs=1e-3)
    monkeypatch.setattr(colours, "uniform", lambda *_: torch.tensor(0.04))
    hsv = [np.add(colorsys.rgb_to_hsv(*pixel), 0.04) for pixel in x[0].flatten(1).T.tolist()]
    expected = [colorsys.hsv_to_rgb(h % 1, min(s, 1), min(v, 1)) for h, s, v in hsv]
    assert np.allclose(colours.shift_hsv(x)[0].flatten(1).T, expected, atol=1e-5)


def test_filters_are_scipys_and_equalising_flattens_the_histogram(monkeypatch):
    x, window = pictures(), {"axes": (2, 3), "mode": "nearest"}
    monkeypatch.setattr(denoisers, "uniform", lambda *_: torch.full((4, 3, 1, 1), 0.7))
    assert np.allclose(denoisers.median_filter(x), ndimage.median_filter(x, 3, **window))
    assert np.allclose(denoisers.mean_filter(x), ndimage.uniform_filter(x, 3, **window))
    blurred = ndimage.gaussian_filter(x, 0.7, radius=2, **window)
    assert np.allclose(denoisers.gaussian_blur(x), blurred)
    shares = torch.tensor([0.25, 0.5, 0.75])
    assert torch.allclose(colours.equalise(x).quantile(shares), shares, atol=0.04)


@pytest.mark.parametrize("name", BUILDERS)
def test_evaluate_sees_through_each_transformation(name, net, digits):
    x, y = (part[:16] for part in digits)
    defended = nn.Sequential(BUILDERS[name](digits[0]), net)
    found = evaluate(defended, x, y, eps=0.25)
    assert found.clean_accuracy >= 0.7
    assert found.robust_accuracy == 0
    assert {obstacle.kind for obstacle in found.obstacles} & {"shattered", "random"}


def test_a_plain_attack_is_fooled_by_rounding(net, digits):
    x, y = (part[:30] for part in digits)
    assert PGD()(nn.Sequential(BitDepth(), net), x, y, eps=0.25).success.float().mean() < 0.3


def test_distillation_hides_the_gradient_of_cross_entropy_and_nothing_more(digits):
    student, (x, y) = dense(), (part[:100].clone() for part in digits)
    distil(student, digits, epochs=15, learning_rate=0.1, device="cpu")
    loss = nn.functional.cross_entropy(student(x.requires_grad_()), y, reduction="sum")
    assert (torch.autograd.grad(loss, x)[0].flatten(1) == 0).all(dim=1).float().mean() > 0.7
    found = evaluate(student, x.detach(), y, eps=0.25)
    assert found.clean_accuracy > 0.9
    assert found.robust_accuracy == 0
    assert [obstacle.kind for obstacle in found.obstacles] == ["vanishing"]


def test_the_student_learns_the_teachers_probabilities_and_not_the_labels():
    teacher, student, x = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(128, 4)
    before = teacher.weight.clone()
    data = x, torch.zeros(128).long()
    train(student, data, [Distillation(teacher, 3)], epochs=100, learning_rate=0.05, device="cpu")
    assert torch.allclose(student(x).softmax(dim=1), teacher(x).softmax(dim=1), atol=0.02)
    assert torch.equal(teacher.weight, before)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: JPEG()(255 * pictures()), "pixels from 0 to 1"),
        (lambda: JPEG()(pictures() * torch.nan), "pixels from 0 to 1"),
        (lambda: BitDepth()(pictures()[0]), "shaped"),
        (lambda: BitDepth(0), "bits must be"),
        (lambda: JPEG(0.75), "quality must be"),
        (lambda: CropRescale(90), "share must be"),
        (lambda: Quilting(pictures(), overlap=3), "overlap must be"),
        (lambda: Quilting(pictures())(pictures(channels=1)), "patches of 3 channels"),
        (lambda: BaRT(11), "count must be"),
        (lambda: BaRT(1, ["gray"]), "Did you mean 'grey'"),
        (lambda: BaRT()(pictures().movedim(1, 3)), "channels first"),
        (lambda: distil(dense(), None, temperature=0), "temperature must be"),
        (lambda: distil(dense(), None, checkpoint="run"), "trains twice"),
    ],
)
def test_bad_input_is_named(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
