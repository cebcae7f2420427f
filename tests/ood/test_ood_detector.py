import copy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from trueup import InputError, ood
from trueup.ood.neighbourhood import Neighbourhood
from trueup.training import train


@pytest.fixture(scope="module")
def digits():
    """Digits below 7 to train on, to calibrate on and to test on; and the other digits."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = torch.tensor(x[order] / 16).float(), torch.tensor(y[order])
    known, labels = x[y < 7], y[y < 7]
    return known[:700], labels[:700], known[700:950], known[950:], x[y >= 7]


@pytest.fixture(scope="module")
def net(digits):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 48), nn.Dropout(0.1), nn.ReLU(), nn.Linear(48, 7))
    train(net, digits[:2], epochs=15, learning_rate=0.01, device="cpu")
    return net


def test_the_default_flags_other_digits_and_beats_the_single_scores(net, digits):
    x, y, held_out, known, foreign = digits
    detector = ood.Detector(net).fit(x, y).calibrate(held_out)
    assert detector.flags(known).mean() < 0.09
    assert detector.flags(foreign).mean() > 0.6
    assert ((detector.p_values(foreign) <= 0.05) == detector.flags(foreign)).all()
    names = ["combined", "msp", "knn", "mahalanobis"]
    table = ood.score_table(net, x, y, torch.cat([known, foreign]), names)
    aurocs = {n: ood.separation(*np.split(table[n].to_numpy(), [len(known)])).auroc for n in names}
    assert max(aurocs, key=aurocs.get) == "combined"


def test_each_set_passes_once_and_the_network_is_left_as_it_was(net, digits):
    x, y, _, known, _ = digits
    before, rows = copy.deepcopy(net.train().state_dict()), []
    with net.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0]))):
        table = ood.score_table(net, x, y, known, sorted(ood.SCORES.keys() - {"odin"}))
    assert sum(rows) == len(x) + len(known)
    for name in ood.SCORES:
        alone = ood.Detector(net, name).fit(x, y).scores(known)
        assert name == "odin" or np.allclose(alone, table[name])
    assert net.training
    assert all(p.requires_grad and p.equal(before[name]) for name, p in net.named_parameters())


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()])
def test_a_last_squash_changes_no_score(net, digits, last):
    x, y, _, known, _ = digits
    plain, squashed = (
        ood.score_table(model, x, y, known, ["energy", "fdbd", "odin"])
        for model in (net, nn.Sequential(net, last))
    )
    np.testing.assert_allclose(squashed, plain)


def test_loaders_data_sets_arrays_and_stored_outputs_agree(net, digits):
    x, y, _, known, _ = digits
    expected = ood.Detector(net, "vim").fit(x, y).scores(known)
    pairs = TensorDataset(x, y)
    for rows in (pairs, DataLoader(pairs, 50), x.double().numpy()):
        found = ood.Detector(net, "vim").fit(rows).scores(TensorDataset(known))
        np.testing.assert_allclose(found, expected, atol=1e-3)
    head = net[-1].weight, net[-1].bias
    stored, new = (ood.Outputs(net.eval()[:-1](rows), head=head) for rows in (x, known))
    np.testing.assert_allclose(
        ood.Detector(score="vim").fit(stored).scores(new), expected, atol=1e-3
    )


def test_one_logit_is_two_classes():
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(3, 1, bias=False), nn.Sigmoid()), torch.randn(40, 3)
    table = ood.score_table(net, x, None, x, ["msp", "fdbd"])
    chance = net(x).detach().numpy()[:, 0]
    np.testing.assert_allclose(np.exp(-table["msp"]), np.maximum(chance, 1 - chance), rtol=1e-5)
    assert (table["fdbd"] < 0).all()


def test_false_alarms_average_the_stated_rate():
    random, rates = np.random.default_rng(0), []
    for _ in range(300):
        held_out, new = (ood.Outputs(logits=random.normal(size=(n, 3))) for n in (39, 50))
        rates.append(ood.Detector(score="energy").calibrate(held_out).flags(new).mean())
    assert np.mean(rates) == pytest.approx(0.05, abs=0.008)


def test_a_row_on_a_grid_scores_the_same_alone_and_in_a_batch():
    random = np.random.default_rng(0)
    grid = np.eye(4, dtype=np.float32)[random.integers(0, 4, (3_000, 5))].reshape(-1, 20)
    near = Neighbourhood.fit(grid[300:], random.integers(0, 3, 2_700))
    alone = np.concatenate([near.scores(row[None]) for row in grid[:300]])
    np.testing.assert_allclose(near.scores(grid[:300]), alone, atol=1e-4)


def test_a_row_among_its_neighbours_is_less_remote_than_one_as_near_beside_them():
    sheet = np.pad(np.mgrid[:12, :12].reshape(2, -1).T, ((0, 0), (0, 1))).astype(np.float32)
    near = Neighbourhood.fit(sheet, (sheet[:, 0] > 5.5).astype(int))
    between, above, border = near.scores(np.array([[2.5, 5.5, 0], [2, 5, 0.7], [5.5, 5.5, 0]]))
    assert above[0] > between[0] + 2
    assert border[2] > between[2] + 0.5


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda net, x: ood.Detector(net, "enrgy"), "Did you mean 'energy'"),
        (lambda net, x: ood.Detector(net).scores(x), "Fit the detector"),
        (lambda net, x: ood.Detector(net, "msp").flags(x), "calibrate"),
        (lambda net, x: ood.Detector(net, "msp").calibrate(x[:9]).flags(x), "at least 19 known"),
        (lambda net, x: ood.Detector(net).fit(x, [0, 1]), "one label for each"),
        (lambda net, x: ood.Detector(net).fit(x[:, :5]), "fails on inputs of shape"),
        (lambda net, x: ood.Detector(net).fit(x[:0]), "no rows"),
        (lambda net, x: ood.Detector().fit(x * np.nan), "Row 0 of the features holds NaN"),
        (lambda net, x: ood.Detector().fit(x).scores(x[:, :9]), "widths"),
        (lambda net, x: ood.Detector(score="msp").scores(x), "needs logits"),
        (lambda net, x: ood.Detector(net, "vim", layer="0").fit(x), "needs the output layer"),
        (lambda net, x: ood.Detector(score="odin"), "needs the network"),
    ],
)
def test_misuse_is_named(net, digits, misuse, cause):
    with pytest.raises(InputError, match=cause):
        misuse(net, digits[0])


@pytest.mark.parametrize("size", [1e20, 1e37])
def test_a_huge_row_is_flagged(digits, size):
    x, y, held_out, known, _ = digits
    assert ood.Detector().fit(x, y).calibrate(held_out).flags(size * known).all()


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
def test_a_last_softmax_is_undone_at_half_precision(net, digits, precision):
    half = copy.deepcopy(net).to(precision)
    plain, squashed = (
        ood.Detector(model, "energy").scores(digits[3])
        for model in (half, nn.Sequential(half, nn.Softmax(1)))
    )
    np.testing.assert_array_equal(squashed, plain)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(9, 8), nn.Linear(8, 3)

    def forward(self, input_ids, attention_mask):
        return {"logits": self.head((self.words(input_ids) * attention_mask[..., None]).sum(dim=1))}


def test_a_dict_of_inputs_reaches_the_network_whole():
    torch.manual_seed(0)
    net, y = Masked(), torch.randint(3, (300,))
    x = {"attention_mask": torch.randint(2, (300, 5)), "input_ids": torch.randint(9, (300, 5))}
    expected = net(**x)["logits"].detach()
    np.testing.assert_allclose(ood.Detector(net).outputs(x).logits, expected, atol=1e-6)
    rows = [{"label": y[at]} | {key: part[at] for key, part in x.items()} for at in range(300)]
    given, own = (
        ood.Detector(net, "mahalanobis").fit(*data).scores(x)
        for data in ((x, y), (DataLoader(rows, 64),))
    )
    np.testing.assert_allclose(own, given, rtol=1e-3)
    with pytest.raises(InputError, match="not tokens"):
        ood.Detector(net, "odin").scores(x)
    with pytest.raises(InputError, match="Tokenise"):
        ood.Detector(net).fit(["a text"])
    assert not net._forward_pre_hooks
