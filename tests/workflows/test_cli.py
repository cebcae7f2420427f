import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import blobs, scatter

import trueup
from trueup.labels import denoised_probs


@pytest.fixture
def table(pets):
    pets.to_csv("pets.csv", index=False)
    return "audit", "pets.csv", "--label", "kind"


def test_the_command_writes_what_the_library_returns(cli, table, pets):
    result = cli(*table, "--out", "out")
    assert result.exit_code == 0
    assert result.output.index("What to do next") < result.output.index("Findings")
    rows, expected = pd.read_csv("out/rows.csv"), trueup.audit(pets, "kind")
    fixed = (
        "row label label_error label_error_score suggested_label outlier outlier_score "
        "duplicate_set"
    )
    assert list(rows.columns[:8]) == fixed.split()
    pd.testing.assert_frame_equal(rows.iloc[:, :7], expected.rows.iloc[:, :7], atol=1e-6)
    saved = json.loads(Path("out/report.json").read_text())
    assert saved["schema_version"] == 1
    assert saved["checks"] == expected.to_dict()["checks"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ([], 0),
        (["--fail-on", "warn"], 1),
        (["--fail-on", "warn", "--checks", "balance,schema"], 0),
        (["--fail-on", "fail", "--checks", "balance", "--id", "seen"], 0),
        (["--fail-on", "never"], 2),
    ],
)
def test_the_gate_sets_the_exit_code(cli, table, options, code):
    assert cli(*table, *options).exit_code == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "knd"], "Did you mean 'kind'?"),
        (["--ignore", "wieght"], "Did you mean 'weight'?"),
        (["--checks", "label"], "Did you mean 'labels'?"),
        (["--kind", "coat"], "COL=KIND"),
        (["--probs", "gone.npy"], "no file or folder at gone.npy"),
        (["--out", "pets.csv/report"], "not a folder"),
        (["--encoder", "tfidf"], "--text or --image"),
        (["--seed", "-1"], "seed"),
    ],
)
def test_bad_options_end_with_the_cause_and_write_nothing(cli, table, options, message):
    result = cli(*table, *options)
    assert (result.exit_code, message in result.output) == (2, True)
    assert not Path("trueup-report").exists()


def test_own_embeddings_and_probabilities(cli):
    x, truth = blobs(300)
    labels = scatter(truth, 0.1)
    pd.DataFrame({"y": labels}).to_csv("labels.csv", index=False)
    np.save("x.npy", x)
    np.save("p.npy", denoised_probs(labels, x))
    np.savez("both.npz", x=x, y=labels)
    given = ["labels.csv", "--label", "y"]
    for data in ([*given, "--embeddings", "x.npy"], [*given, "--probs", "p.npy"], ["both.npz"]):
        assert cli("audit", *data, "--fail-on", "fail").exit_code == 1
        assert (pd.read_csv("trueup-report/rows.csv")["suggested_label"] == truth).mean() > 0.99


def test_the_demo_finds_what_it_planted(cli):
    scores = re.findall(r"found (\d+) of (\d+), and flagged (\d+)", cli("demo").output)
    assert len(scores) == 3
    assert all(
        int(found) >= 0.9 * int(planted) and int(others) < 5 for found, planted, others in scores
    )


def imported_by(code):
    script = f"import sys\ntry: {code}\nexcept SystemExit: pass\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_imports_nothing_heavy_and_a_table_needs_no_torch(table):
    assert not {"numpy", "pandas"} & imported_by("from trueup.cli import app; app(['--help'])")
    modules = imported_by(f"from trueup.cli import app; app({list(table)})")
    assert "lightgbm" in modules
    assert not {"torch", "transformers"} & modules


def test_work_on_arrays_loads_no_slow_library():
    modules = imported_by(
        "import numpy as np, trueup; x = np.random.default_rng(0).random((200, 3)); "
        "y = x.argmax(axis=1); trueup.audit(x, y); trueup.fit(x, y).assess(x)"
    )
    assert not {"sklearn", "scipy.stats", "lightgbm", "torch"} & modules
