"""The certified end of what ``trueup attack`` reports."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import trueup
from trueup.models.differentiable import linear_layer
from trueup.robustness.certificates import certify
from trueup.workflows.attacking import arrays

IMAGES = np.random.default_rng(0).random((120, 1, 4, 4), np.float32)
VECTORS = IMAGES.reshape(120, -1)


def labelled(*middle):
    torch.manual_seed(0)
    hidden = [nn.Linear(16, 30), nn.ReLU(), nn.Linear(30, 30), *middle, nn.Linear(30, 30)]
    net = nn.Sequential(nn.Flatten(), *hidden, nn.ReLU(), nn.Linear(30, 3))
    net[-1].bias.data -= net(torch.tensor(IMAGES)).mean(dim=0).detach()
    return net, net(torch.tensor(IMAGES)).argmax(dim=1).numpy()


def test_the_report_brackets_the_robust_accuracy(monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_CELLS", 16 * 50)
    net, y = labelled(nn.ReLU())
    report = trueup.attack(net, IMAGES, y, eps=0.04)
    result, rows = report.checks["robustness"], report.rows
    metrics = result.metrics
    np.testing.assert_array_equal(rows["certified"], certify(net, IMAGES, y, eps=0.04).certified)
    assert (
        0 < metrics["certified_accuracy"] == rows["certified"].mean() < metrics["robust_accuracy"]
    )
    assert rows["robust"][rows["certified"]].all()
    assert metrics["not_certified_because"] is None
    assert f"at least {metrics['certified_accuracy']:.1%}" in result.summary
    assert "lies between" in report.to_html()

    monkeypatch.setattr(arrays, "_PROOF_BUDGET", 0)
    hurried = trueup.attack(net, IMAGES, y, eps=0.04).checks["robustness"].metrics
    assert hurried["certified_accuracy"] < metrics["certified_accuracy"]
    assert sum("may prove more" in note for note in hurried["notes"]) == 1


def test_an_audit_closes_the_bracket_on_a_linear_model_with_one_probability():
    weights, x = np.linspace(-1, 1, 16), VECTORS - 0.5
    net = nn.Sequential(linear_layer(weights[None], np.zeros(1)), nn.Sigmoid())
    exact = np.abs(x @ weights) > 0.05 * np.abs(weights).sum()
    report = trueup.audit(
        x, label=(x @ weights > 0) * 1, model=net, eps=0.05, checks=["robustness"]
    )
    result = report.checks["robustness"]
    assert result.metrics["certified_accuracy"] == result.metrics["robust_accuracy"] == exact.mean()
    assert "certified to be no less" in result.summary


def test_a_network_that_loses_every_row_is_certified_on_none():
    net, y = labelled(nn.ReLU())
    result = trueup.attack(net, IMAGES, y, eps=0.9, rows=40).checks["robustness"]
    assert result.metrics["certified_accuracy"] == result.metrics["robust_accuracy"] == 0


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("network", "'gelu', in GELU"), ("estimator", "not a PyTorch"), ("table", "for networks")],
)
def test_a_model_that_cannot_be_certified_says_why(kind, reason):
    model, y = labelled(nn.GELU())
    x = pd.DataFrame(VECTORS).add_prefix("c") if kind == "table" else VECTORS
    if kind != "network":
        model = LogisticRegression().fit(x, y)
    report = trueup.attack(model, x, y, eps=0.01, rows=40)
    result = report.checks["robustness"]
    assert result.metrics["certified_accuracy"] is None
    assert reason in result.metrics["not_certified_because"]
    assert "a stronger attack" in result.summary
    assert "certified" not in report.rows
