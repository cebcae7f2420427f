"""Each method against its formula, and for its effect on real digits."""

from functools import cache

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from synthetic import blobs, draw, f1, scatter
from torch import nn

from trueup import InputError
from trueup.labels import denoised_probs, local_transitions, methods
from trueup.labels.methods.warmup import class_beliefs
from trueup.models.networks import mlp
from trueup.training import Batch, Run, train
from trueup.training.rows import Rows

T = torch.tensor([[0.7, 0.3, 0.0], [0.0, 0.8, 0.2], [0.1, 0.0, 0.9]])
LOGITS = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))
LABELS, ROWS = torch.arange(10) % 3, torch.arange(10)
P = LOGITS.softmax(dim=1)
CE = nn.functional.cross_entropy(LOGITS, LABELS, reduction="none")
H = -(P * P.log()).sum(dim=1)
BACKWARD = (-P.log() @ T.inverse().T)[ROWS, LABELS]


def run_of(*stack):
    """A run in its sixth epoch whose inputs are the logits."""
    run = Run(nn.Identity(), stack, Rows((LOGITS, LABELS), torch.device("cpu")), epochs=10)
    run.epoch = 5
    return run


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (methods.ForwardCorrection(T), -(P @ T)[ROWS, LABELS].log().mean()),
        (methods.ForwardCorrection(torch.eye(3)), CE.mean()),
        (methods.BackwardCorrection(T), BACKWARD.mean()),
        (methods.Reweighting(T), (CE * (P / (P @ T))[ROWS, LABELS]).mean()),
        (methods.AdaptationLayer(np.eye(3)), CE.mean()),
        (methods.SmallLoss(0.0), CE.mean()),
        (methods.SmallLoss(0.4), CE.sort().values[:6].mean()),
        (methods.SmallLoss(0.4, ramp=10), CE.sort().values[:8].mean()),
        (methods.CoTeaching(0.4), 2 * CE.sort().values[:6].mean()),
        (
            methods.Sigua(0.4, strength=0.1, share=0.5),
            CE.sort().values[:6].mean() - 0.1 * CE.sort().values[6:8].mean(),
        ),
        (methods.Sigua(0.4, share=0.0), CE.sort().values[:6].mean()),
        (methods.Sigua(0.0), CE.mean()),
        (methods.SiguaBackward(T), BACKWARD.mean()),
        (methods.SiguaBackward(T, per_row=True), BACKWARD.abs().mean()),
        (methods.SiguaBackward(T, strength=0, per_row=True), BACKWARD.clamp(min=0).mean()),
        (methods.Bootstrap(), (0.95 * CE + 0.05 * H).mean()),
        (methods.Bootstrap(hard=True), (0.8 * CE - 0.2 * P.amax(dim=1).log()).mean()),
        (methods.EntropyPenalty(0.5), (CE + 0.5 * H).mean()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_loss_is_the_formula(method, expected):
    torch.testing.assert_close(run_of(method)(Batch(LOGITS, LABELS, ROWS)), expected)


def test_backward_correction_is_unbiased():
    run = run_of(method := methods.BackwardCorrection(T))
    by_label = torch.stack(
        [method.criterion(LOGITS[None], torch.full((10,), k), ROWS, run)[0] for k in range(3)]
    )
    torch.testing.assert_close(T @ by_label, -P.log().T)


def test_sigua_ascends_on_a_batch_whose_backward_loss_is_negative():
    run = run_of(method := methods.SiguaBackward(T, strength=0.5))
    assert method.weigh(torch.tensor([[1.0, -2], [2, -1]]), None, run).tolist() == [[-0.5], [1]]


def test_a_class_is_known_by_its_profile_where_a_wrong_label_is_likelier():
    pair = 0.55 * torch.eye(5) + 0.45 * torch.eye(5).roll(1, dims=1)
    truth = torch.arange(500) % 5
    jitter = 0.3 * torch.randn(500, 5, generator=torch.Generator().manual_seed(0))
    probs = ((pair[truth] + 0.01).log() + jitter).softmax(dim=1)
    assert (probs.argmax(dim=1) != truth).sum() > 100
    assert torch.equal(class_beliefs(probs).argmax(dim=1), truth)


def test_co_teachers_choose_for_each_other():
    losses = torch.tensor([[1.0, 2, 3, 4], [4, 3, 2, 1]])
    run = run_of(method := methods.CoTeaching(0.5))
    assert method.weigh(losses, None, run).tolist() == [[0, 0, 2, 2], [2, 2, 0, 0]]


def test_mixup_blends_inputs_and_losses_alike():
    run = run_of(method := methods.Mixup())
    batch = method.perturb(Batch(LOGITS, LABELS, ROWS), run)
    blend = batch.share * torch.eye(10) + (1 - batch.share) * torch.eye(10)[batch.partner]
    torch.testing.assert_close(
        run(batch), nn.functional.cross_entropy(blend @ LOGITS, blend @ torch.eye(3)[LABELS])
    )


def test_pencil_moves_the_labels_down_the_gradient_of_its_loss():
    run = run_of(method := methods.Pencil(alpha=0.4, rate=2.0))
    method.label_logits.copy_(LOGITS.flip(0))
    u = LOGITS.flip(0).requires_grad_()
    log_q = u.log_softmax(dim=1)
    losses = (P * (P.log() - log_q)).sum(dim=1) / 3 - 0.4 * log_q[ROWS, LABELS] + 0.1 * H / 3
    losses.sum().backward()
    torch.testing.assert_close(run(Batch(LOGITS, LABELS, ROWS)), losses.mean())
    torch.testing.assert_close(method.label_logits, u - 2 * u.grad)


def test_sam_steps_with_the_gradient_at_the_climbed_weights():
    net = nn.Linear(3, 3, bias=False)
    start = net.weight.detach().clone()
    gradient = torch.func.grad(lambda w: nn.functional.cross_entropy(LOGITS @ w.T, LABELS))
    expected = start - gradient(start + 0.5 * gradient(start) / gradient(start).norm())
    train(
        net,
        (LOGITS, LABELS),
        [methods.SAM(0.5)],
        epochs=1,
        optimiser=torch.optim.SGD,
        learning_rate=1,
        device="cpu",
    )
    torch.testing.assert_close(net.weight.detach(), expected)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (methods.BackwardCorrection(np.full((3, 3), 1 / 3)), "singular"),
        (methods.ForwardCorrection(T.T), "sum to 1"),
        (methods.Reweighting(np.eye(2)), "3 by 3"),
        (methods.Masking(np.eye(4)), "3 by 3"),
    ],
)
def test_a_bad_matrix_is_refused(method, cause):
    with pytest.raises(InputError, match=cause):
        run_of(method)


@pytest.mark.parametrize(
    "kind", [methods.ForwardCorrection, methods.AdaptationLayer, methods.Masking]
)
def test_the_transition_matrix_is_learnt(kind):
    x, truth = blobs(3000)
    method = kind(warmup=4) if kind is methods.ForwardCorrection else kind(T.numpy() > 0, warmup=4)
    train(mlp(10, 3), (x, draw(T.numpy()[truth])), [method], epochs=12)
    learnt = method.transition.detach().cpu()
    torch.testing.assert_close(learnt, T, atol=0.06, rtol=0)
    if kind is methods.AdaptationLayer:
        assert (learnt[T == 0] == 0).all()


def test_local_matrices_follow_noise_that_depends_on_the_input():
    x, truth = blobs(6000)
    x[:, 0] += 20 * (noisy := np.arange(6000) < 3000)
    labels = np.where(noisy, scatter(truth, 0.4), truth)
    matrices, part = local_transitions(labels, denoised_probs(labels, x), x, parts=6)
    kept = matrices[part, truth, truth]
    assert kept[noisy].mean() == pytest.approx(0.6, abs=0.04)
    assert kept[~noisy].mean() > 0.97


@cache
def on_digits(name=None):
    """Test accuracy after training long enough to memorise 40% wrong labels, and the method."""
    x, truth = load_digits(return_X_y=True)
    x, labels = (x - x.mean(axis=0)) / 6, scatter(truth, 0.4)
    options = {"drop": True} if name == "AreaUnderMargin" else {}
    stack = [getattr(methods, name)(**options)] if name else []
    torch.manual_seed(0)
    net = mlp(64, 10, dropout=0)
    train(net, (x[::2], labels[::2]), stack, epochs=80, learning_rate=3e-3)
    predicted = net(torch.tensor(x[1::2]).float()).argmax(dim=1).numpy()
    return np.mean(predicted == truth[1::2]), stack, (labels != truth)[::2]


RESISTANT = ["AreaUnderMargin", "CoTeaching", "DivideMix", "Mixup", "Pencil", "Sigua", "SmallLoss"]


@pytest.mark.parametrize("name", RESISTANT)
def test_the_method_resists_memorising_real_digits(name):
    assert on_digits(name)[0] > on_digits()[0] + 0.1


@pytest.mark.parametrize("name", ["ForwardCorrection", "BackwardCorrection", "Reweighting"])
def test_a_correction_recovers_a_class_that_is_mostly_mislabelled(name):
    x, truth = load_digits(n_class=3, return_X_y=True)
    transition = np.array([[0.35, 0.65, 0], [0, 1, 0], [0, 0, 1]])
    x, labels = (x - x.mean(axis=0)) / 6, draw(transition[truth])

    def accuracy(*stack):
        torch.manual_seed(0)
        train(net := nn.Linear(64, 3), (x, labels), stack, epochs=30, learning_rate=0.01)
        return np.mean(net(torch.tensor(x).float()).argmax(dim=1).numpy() == truth)

    assert accuracy(getattr(methods, name)(transition)) > accuracy() + 0.15


def test_the_noise_rate_and_the_wrong_rows_are_found_while_training():
    assert on_digits("CoTeaching")[1][0].noise_rate.item() == pytest.approx(0.4, abs=0.07)
    _, (method,), wrong = on_digits("AreaUnderMargin")
    assert f1(method.flagged.cpu().numpy(), wrong) > 0.88
