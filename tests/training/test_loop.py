import copy
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from synthetic import blobs, scatter
from torch import nn

import trueup
from trueup.labels import methods
from trueup.models.networks import mlp, small_cnn
from trueup.training import Method, train

X, TRUTH = blobs(200)
DATA = X, scatter(TRUTH, 0.3)
STACKS = {name: [name] for name in methods.__all__} | {
    "plain": [],
    "stacked": ["CoTeaching", "ForwardCorrection", "Mixup", "SAM", "AreaUnderMargin"],
}


def make(names):
    return [getattr(methods, name)(*[np.ones((3, 3))] * (name == "Masking")) for name in names]


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.BatchNorm1d(10), mlp(10, 3, hidden=16))


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


class Interrupt(Method):
    at = None

    def perturb(self, batch, run):
        if run.epoch == Interrupt.at:
            raise KeyboardInterrupt
        return batch


def test_plain_training_is_gradient_descent():
    ours, x, y = nn.Linear(10, 3), torch.tensor(X).float(), torch.tensor(TRUTH)
    bare = copy.deepcopy(ours)
    train(
        ours,
        (x, y),
        epochs=5,
        batch_size=200,
        optimiser=torch.optim.SGD,
        learning_rate=0.1,
        device="cpu",
    )
    for factor in (1, 1, 1, 2 / 3, 1 / 3):
        bare.zero_grad()
        nn.functional.cross_entropy(bare(x), y).backward()
        torch.optim.SGD(bare.parameters(), lr=0.1 * factor).step()
    torch.testing.assert_close(ours.state_dict(), bare.state_dict())


@pytest.mark.parametrize("stack", STACKS)
def test_every_method_resumes_to_the_same_weights(stack, monkeypatch):
    options = {"epochs": 6, "batch_size": 64, "learning_rate": 0.02}
    whole, resumed = network(), network()
    expected = train(whole, DATA, [*make(STACKS[stack]), Interrupt()], **options)
    monkeypatch.setattr(Interrupt, "at", 3)
    with pytest.raises(KeyboardInterrupt):
        train(network(), DATA, [*make(STACKS[stack]), Interrupt()], checkpoint="run", **options)
    monkeypatch.setattr(Interrupt, "at", 0)  # which a resumed run must not come to again
    assert (
        train(resumed, DATA, [*make(STACKS[stack]), Interrupt()], checkpoint="run", **options)
        == expected
    )
    assert_same_weights(resumed, whole)


def test_a_killed_process_resumes_to_the_same_weights():
    Path("job.py").write_text(
        "import os, sys, torch\n"
        "from trueup.training import Method, train\n"
        "class Kill(Method):\n"
        "    def after_epoch(self, run):\n"
        "        if run.epoch == int(sys.argv[1]): os.kill(os.getpid(), 9)\n"
        "torch.manual_seed(0)\n"
        "net, data = torch.nn.Linear(4, 2), (torch.randn(99, 4), torch.randint(2, (99,)))\n"
        "train(net, data, [Kill()], epochs=5, checkpoint=sys.argv[2])\n"
        "print(net.weight.tolist())\n"
    )
    runs = [("2", "a"), ("0", "a"), ("-1", "b")]
    killed, resumed, whole = (
        subprocess.run([sys.executable, "job.py", *a], capture_output=True) for a in runs
    )
    assert (killed.returncode, resumed.returncode) == (-9, 0)
    assert resumed.stdout == whole.stdout


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused():
    train(network(), DATA, [methods.Mixup(1)], epochs=1, checkpoint="run")
    with pytest.raises(trueup.InputError, match="other data, methods"):
        train(network(), (X, TRUTH), [methods.Mixup(2)], epochs=1, checkpoint="run")
    Path("run").write_text("my notes")
    with pytest.raises(trueup.InputError, match="not a trueup checkpoint"):
        train(network(), DATA, epochs=1, checkpoint="run")
    assert Path("run").read_text() == "my notes"


def test_early_stopping_keeps_the_best_epoch():
    net = mlp(10, 3)
    history = train(net, DATA, epochs=200, validation=DATA, patience=3, precision="32-true")
    assert len(history.losses) == history.kept_epoch + 4 < 200
    accuracy = np.mean(net.eval()(torch.tensor(X).float()).argmax(dim=1).numpy() == DATA[1])
    assert accuracy == pytest.approx(max(history.accuracies))


class Jittered(torch.utils.data.Dataset):
    def __len__(self):
        return 129  # leaves a last batch of one row

    def __getitem__(self, row):
        return {"x": np.float32(X[row] + random.random() + np.random.rand())}, TRUTH[row]  # noqa: NPY002


class TakesDict(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = network()

    def forward(self, inputs):
        return self.body(inputs["x"])


def test_the_users_dataset_and_module_train_repeatably_and_come_back_as_they_came():
    first, second = TakesDict(), TakesDict()
    first.body[0].eval()
    state = torch.get_rng_state(), random.getstate()
    history = train(first, Jittered(), [methods.CoTeaching()], epochs=8, learning_rate=0.02)
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1] == random.getstate()
    train(second, Jittered(), [methods.CoTeaching()], epochs=8, learning_rate=0.02)
    assert_same_weights(first, second)
    assert history.losses[-1] < history.losses[0] / 2
    assert (first.training, first.body[0].training) == (True, False)
    assert all(p.grad is None and p.device.type == "cpu" for p in first.parameters())


def test_one_logit_is_two_classes_and_mixed_precision_learns():
    x, y = blobs(200, 2)
    net = nn.Linear(10, 1)
    train(net, (x, y), learning_rate=0.1, precision="bf16-mixed")
    assert np.mean((net(torch.tensor(x).float())[:, 0] > 0).numpy() == y) > 0.98


@pytest.mark.filterwarnings("ignore:.*not supported on CPU")
def test_half_precision_resumes_and_an_unknown_precision_is_refused(monkeypatch):
    options = {"epochs": 4, "batch_size": 8, "precision": "16-mixed"}
    whole, resumed = network(), network()
    train(whole, DATA, [Interrupt()], **options)
    monkeypatch.setattr(Interrupt, "at", 2)
    with pytest.raises(KeyboardInterrupt):
        train(network(), DATA, [Interrupt()], checkpoint="run", **options)
    monkeypatch.setattr(Interrupt, "at", 0)
    train(resumed, DATA, [Interrupt()], checkpoint="run", **options)
    assert_same_weights(resumed, whole)
    with pytest.raises(trueup.InputError, match="precision must be one of"):
        train(network(), DATA, precision="64-true")


@pytest.mark.parametrize("size", [28, 40])
def test_the_small_cnn_learns_images_of_any_size(size):
    y = torch.arange(64) % 2
    x = torch.rand(64, 3, size, size) + y[:, None, None, None]
    assert train(small_cnn(3, 2, width=4), (x, y), epochs=25, learning_rate=0.01).losses[-1] < 0.2


def test_a_loss_that_is_not_a_number_stops_training():
    with pytest.raises(trueup.TrainingError, match="nan in epoch 1"):
        train(network(), (np.where(X > 5, np.nan, X), TRUTH))


@pytest.mark.parametrize(
    ("data", "stack", "cause"),
    [
        ((X, TRUTH + 1), [], "1 to 3, but the network has 3 classes"),
        ((X, TRUTH / 2), [], "whole class number"),
        ((X, TRUTH.astype(str)), [], "whole class number"),
        ((X, TRUTH[1:]), [], "one label for each"),
        (DATA, ["Bootstrap", "Pencil"], "cannot be combined"),
    ],
)
def test_bad_input_is_refused(data, stack, cause):
    with pytest.raises(trueup.InputError, match=cause):
        train(network(), data, make(stack))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_and_mixed_precision_are_the_default():
    net, seen = network(), set()
    net.register_forward_hook(
        lambda module, _, out: (module.training and seen.add((out.device.type, out.dtype))) or None
    )
    train(net, DATA, epochs=1)
    assert seen == {("cuda", torch.bfloat16)}
