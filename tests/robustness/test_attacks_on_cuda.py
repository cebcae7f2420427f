import pytest
import torch
from oracles import Hidden, exactly_robust, linear_case, small_cnn

from trueup import robustness as r

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("home", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "before",
    [lambda x: x, lambda x: torch.from_numpy(x.detach().cpu().numpy()).cuda()],
    ids=["bare", "numpy"],
)
def test_the_verdict_is_exact_and_lies_where_the_inputs_do(before, home):
    net, x, y = linear_case()
    expected = exactly_robust(net, x, y, 0.04)
    result = r.evaluate(Hidden(net, before).cuda(), x.to(home), y.to(home), eps=0.04, radii=[0.01])
    assert result.adversarial.device.type == home
    assert result.robust.cpu().equal(expected)


def test_memory_on_the_device_does_not_grow_with_the_rows():
    peaks = []
    for rows in 1000, 8000:
        net, x, y = linear_case(shape=(1000,), rows=rows)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        r.evaluate(net.cuda(), x, y, eps=0.001, batch_size=32)
        peaks.append(torch.cuda.max_memory_allocated() - before)
    assert peaks[1] < peaks[0] + 1e6


@pytest.mark.parametrize(
    "attack",
    [
        *(r.FGSM(), r.PGD(), r.APGD(), r.Square(steps=300), r.Transfer(rounds=2)),
        *(r.DeepFool(), r.FMN(), r.CarliniWagner(steps=30), r.LBFGS(steps=10)),
        *(r.Flow(steps=30), r.Patch(steps=30), r.EOT(r.BPDA(r.PGD()), draws=2)),
    ],
    ids=lambda attack: type(attack).__name__,
)
def test_every_attack_does_about_as_well_as_on_the_cpu(attack):
    net, x, y = small_cnn()
    eps = 0.05 if attack.core.budget == "required" else None
    here = attack(net, x, y, eps=eps).success.sum()
    assert abs(attack(net.cuda(), x, y, eps=eps).success.sum() - here) <= 12
