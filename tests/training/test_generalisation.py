"""GroupDRO, IRM, JTT, ReBias and DFR: against their formulas, and on planted shortcuts."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from test_loop import DATA, Interrupt, assert_same_weights, network
from test_methods import CE, LABELS, LOGITS, ROWS, run_of
from torch import nn

from trueup import InputError
from trueup.labels.methods import SAM, CoTeaching, Mixup
from trueup.shift.generalisation import DFR, IRM, JTT, GroupDRO, ReBias
from trueup.shift.generalisation.dfr import balanced_subsample, sparse_logistic
from trueup.shift.generalisation.rebias import dependence, hsic
from trueup.training import Batch, train

BATCH, SIDES = Batch(LOGITS, LABELS, ROWS), np.array(list("aaaabbbbbb"))
SITES = np.arange(200) % 3 == 0
LIMITED = nn.Linear(10, 3)
MAKERS = {
    "GroupDRO": lambda: GroupDRO(SITES),
    "IRM": lambda: IRM(SITES),
    "JTT": lambda: JTT(first=2),
    "JTT, interrupted in its first training": lambda: JTT(first=4),
    "ReBias": lambda: ReBias(LIMITED),
    "ReBias with cues": lambda: ReBias(cues=SITES),
}


def assert_resumes(make, monkeypatch):
    """Alone in a stack of others, with two networks, blended inputs and a second pass."""

    def trained(**options):
        stack = [*make(), CoTeaching(), Mixup(), SAM(), Interrupt()]
        train(net := network(), DATA, stack, epochs=6, learning_rate=0.02, **options)
        return net

    whole = trained()
    monkeypatch.setattr(Interrupt, "at", 3)
    with pytest.raises(KeyboardInterrupt):
        trained(checkpoint="run")
    monkeypatch.setattr(Interrupt, "at", 0)
    assert_same_weights(trained(checkpoint="run"), whole)


def shortcut(rows, misleading, seed=0):
    """A weak true feature, and a clean colour that is wrong on a share of each environment."""
    random = np.random.default_rng(seed)
    y, environment = random.integers(2, size=rows), np.arange(rows) % len(misleading)
    colour = y ^ (random.random(rows) < np.take(misleading, environment))
    x = np.column_stack([2 * y - 1 + random.normal(size=rows), 2 * colour - 1])
    return x.astype(np.float32), y, colour, environment


def worst_group(predict):
    x, y, colour, _ = shortcut(4000, [0.5], seed=1)
    return min(np.bincount(2 * y + colour, predict(x) == y) / np.bincount(2 * y + colour))


@pytest.mark.parametrize("name", MAKERS)
def test_the_method_stacks_and_resumes_to_the_same_weights(name, monkeypatch):
    assert_resumes(lambda: [MAKERS[name]()], monkeypatch)


def test_a_checkpoint_of_other_groups_is_refused():
    train(network(), DATA, [GroupDRO(SITES)], epochs=1, checkpoint="run")
    with pytest.raises(InputError, match="methods"):
        train(network(), DATA, [GroupDRO(SITES[::-1])], epochs=1, checkpoint="run")


@pytest.mark.parametrize("name", ["GroupDRO", "IRM", "JTT", "ReBias"])
def test_the_method_gives_up_the_shortcut(name):
    x, y, colour, environment = shortcut(4000, [0.01, 0.19])
    method = {
        "GroupDRO": GroupDRO(colour),
        "IRM": IRM(environment),
        "JTT": JTT(first=8),
        "ReBias": ReBias(cues=x[:, 1:], strength=0.4),
    }[name]

    def worst(*stack):
        torch.manual_seed(0)
        net = nn.Linear(2, 2)
        train(net, (x, y), stack, epochs=20, batch_size=500, learning_rate=0.05)
        return worst_group(lambda x: net(torch.tensor(x)).argmax(dim=1).numpy())

    assert worst(method) > worst() + 0.1


def test_fixed_losses_give_group_dro_the_softmax_of_their_sum():
    run = run_of(method := GroupDRO(SIDES, by_class=False, step=0.3))
    losses = torch.stack([CE[:4].mean(), CE[4:].mean()])
    for _ in range(5):
        loss = run(BATCH)
    shares = (5 * 0.3 * losses).softmax(dim=0)
    run.replaying = True
    torch.testing.assert_close([method.shares, loss, run(BATCH)], [shares, *[shares @ losses] * 2])


def test_irm_multiplies_the_gradients_of_all_pairs_of_rows():
    slopes = torch.func.jacrev(
        lambda scale: nn.functional.cross_entropy(scale * LOGITS, LABELS, reduction="none")
    )(torch.tensor(1.0))
    squares = [
        np.mean([a * b for a, b in itertools.combinations(side.tolist(), 2)])
        for side in slopes.split([4, 6])
    ]
    run = run_of(IRM(SIDES, strength=100, warmup=0.5))
    for run.progress, weight in [(0.3, 1), (0.75, 10), (1, 100)]:
        expected = CE.mean().item() + weight * np.mean(squares)
        assert run(BATCH).item() == pytest.approx(expected, rel=1e-4)


def test_jtt_starts_again_and_repeats_its_errors():
    run = run_of(method := JTT(4, first=5))
    run.networks[0] = layer = nn.Linear(3, 3)
    method.setup(run)
    start, run.epoch = layer.weight.detach().clone(), 0
    assert method.sample(ROWS, run) is ROWS
    layer.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    run.epoch, missed = 5, LOGITS.argmax(dim=1) != LABELS
    counts = method.sample(ROWS.repeat(100), run).bincount()
    assert torch.equal(layer.weight, start)
    assert counts[missed].float().mean() / counts[~missed].float().mean() == pytest.approx(4, 0.2)


def test_hsic_is_the_u_statistic():
    a, b = (m @ m.T for m in torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(0)))
    terms = [
        a[i, j] * (b[i, j] + b[q, r] - 2 * b[i, q])
        for i, j, q, r in itertools.permutations(range(6), 4)
    ]
    torch.testing.assert_close(hsic(a, b), torch.stack(terms).mean())
    assert dependence(LOGITS, 30 * LOGITS + ROWS[:, None]).item() == pytest.approx(1, abs=1e-4)


def test_rebias_sees_the_colours_of_images_and_not_their_layout():
    x, method = torch.rand(20, 3, 8, 8), ReBias()
    train(nn.Sequential(nn.Flatten(), nn.Linear(192, 2)), (x, torch.arange(20) % 2), [method])
    biased = method.biased.eval()
    torch.testing.assert_close(biased(x), biased(x.flip(2, 3)))
    assert not torch.allclose(biased(x), biased(x.flip(1)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: GroupDRO(SITES[1:]), "each of the 200 rows"),
        (lambda: GroupDRO(SITES, step=-1), "0 or more"),
        (lambda: IRM(np.zeros(200)), "at least two"),
        (lambda: JTT(0.5), "at least 1"),
        (lambda: JTT(first=2), "more epochs"),
        (lambda: ReBias(cues=np.ones((3, 1))), "cues for 3"),
        (ReBias, "say what the shortcut is"),
    ],
)
def test_bad_settings_are_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        train(network(), DATA, [make()], epochs=2)


def test_dfr_gives_up_the_shortcut_at_any_scale():
    x, y, colour, _ = shortcut(4000, [0.05])
    names = np.array(["no", "yes"])

    def widened(x):
        return np.column_stack([1000 * x + 5000, np.ones(len(x))])

    layer = DFR().fit(widened(x), names[y], names[colour])
    assert worst_group(lambda x: layer.predict(widened(x)) == "yes") > 0.78  # the best is 0.84


def test_dfr_subsamples_hold_all_groups_alike():
    groups, random = np.repeat([0, 1, 3], [500, 30, 90]), np.random.default_rng(0)
    rows = balanced_subsample(groups, random)
    assert (np.bincount(groups[rows]).tolist(), len(set(rows))) == ([30, 30, 0, 30], 90)
    assert np.bincount(groups[balanced_subsample(groups[:502], random)]).tolist() == [20, 20]


def test_the_sparse_regression_is_as_good_as_scikit_learns():
    x, y, *_ = shortcut(300, [0.3])
    x = np.column_stack([x, np.random.default_rng(2).normal(size=(300, 5)), np.ones(300)])
    ours = sparse_logistic(x, y, 20.0, np.zeros((8, 2))) @ [-1, 1]
    peer = SGDClassifier("log_loss", penalty="l1", alpha=20 / 300, tol=None, random_state=0)
    theirs = np.append(peer.fit(x[:, :-1], y).coef_, peer.intercept_)

    def objective(w):
        return log_loss(y, 1 / (1 + np.exp(-x @ w)), normalize=False) + 20 * abs(w[:-1]).sum()

    assert objective(ours) <= objective(theirs) + 1e-3
    np.testing.assert_allclose(ours, theirs, atol=0.03)
    assert not ours[2:7].any()


def test_dfr_imports_no_pytorch():
    code = "import sys; from trueup.shift.generalisation import DFR; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
