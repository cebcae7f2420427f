"""Open a MODEL. Only ``module:factory``, and files given with ``--trust``, run any code."""

from __future__ import annotations

import importlib
import inspect
import os
import re
import runpy
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trueup.data.files import reading
from trueup.errors import InputError, listed, require_deep, unknown_name
from trueup.models.encoders import load_classifier
from trueup.workflows.model import load

_KINDS = (
    "A MODEL is a folder that fit wrote, a Hugging Face name or folder, a .skops file or "
    "module:factory; or, with --trust, a pickle, joblib, TorchScript or torch.export file."
)
_WEIGHTS_ONLY = (
    "holds weights but not the network. Write a function that builds the network and loads them, "
    "and give it as module:factory."
)
_FACTORY = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[\w.]+)")
_HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*")

# Beyond those that skops allows itself: the parts of common classifiers. None runs given code.
_SKOPS_TYPES = {
    "collections.OrderedDict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils.validation.check_array",
}


def model_name(source: Any) -> str:
    """What to call a model in a report."""
    if not isinstance(source, str | os.PathLike):
        return getattr(source, "__name__", type(source).__name__)
    return Path(source).resolve().name if os.path.lexists(source) else str(source)


def open_model(source: Any, *, trust: bool = False) -> Any:
    """The model that a path or name stands for. Anything else is taken to be a model already.

    Args:
        source: A MODEL.
        trust: Open files that can run code.
    """
    if not isinstance(source, str | os.PathLike):
        return source
    name, path = os.fspath(source), Path(source)
    if path.is_dir():
        if (path / "model.json").exists():
            return load(path)
        if (path / "config.json").exists():
            return load_classifier(name)
        raise InputError(f"{path} holds neither a model.json nor a config.json. {_KINDS}")
    if path.exists():
        return _open_file(path, trust)
    if factory := _FACTORY.fullmatch(name):
        return _from_factory(factory["module"], factory["name"])
    hub = _HUB_NAME.fullmatch(name)
    if hub and not Path(hub["owner"]).exists() and path.suffix not in (".skops", *_READERS):
        return load_classifier(name)
    raise InputError(f"There is no file or folder at {path}. {_KINDS}")


def _open_file(path: Path, trust: bool) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        raise InputError(f"{path} {_WEIGHTS_ONLY}")
    if suffix == ".py":
        raise InputError(f"Name the function that returns the model too, as in {path}:build.")
    if suffix != ".skops" and suffix not in _READERS:
        raise InputError(f"Cannot tell what kind of model {path} is from its name. {_KINDS}")
    if suffix != ".skops" and not trust:
        raise InputError(
            f"Opening {path} can run any code that is in it. If you trust where it came from, "
            "add --trust. A .skops file or a folder that fit wrote needs no trust."
        )
    if _READERS.get(suffix) is _read_torch:
        require_deep(f"Opening {path}")
    with reading(path), _importing_from(Path()), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return _read_skops(path, trust) if suffix == ".skops" else _READERS[suffix](path)


def _read_skops(path: Path, trust: bool) -> Any:
    import skops.io

    types = skops.io.get_untrusted_types(file=path)
    if not trust and (strange := sorted(set(types) - _SKOPS_TYPES)):
        raise InputError(
            f"{path} holds {listed(strange)}, which could run code. If you trust where it came "
            "from, add --trust."
        )
    return skops.io.load(path, trusted=types)


def _read_pickle(path: Path) -> Any:
    import joblib

    return _read_torch(path) if zipfile.is_zipfile(path) else joblib.load(path)


def _read_torch(path: Path) -> Any:
    import torch

    from trueup.models.differentiable import exported_function, on_best_device

    members = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = [Path(member).name for member in archive.namelist()]
    if "archive_format" in members or path.suffix.lower() == ".pt2":
        return exported_function(torch.export.load(path))
    if "constants.pkl" in members:
        return on_best_device(torch.jit.load(path, map_location="cpu"))
    network = torch.load(path, map_location="cpu", weights_only=False)
    if isinstance(network, dict):
        raise InputError(f"{path} {_WEIGHTS_ONLY}")
    return on_best_device(network) if isinstance(network, torch.nn.Module) else network


_READERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".sav"), _read_pickle),
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ts", ".jit", ".torchscript"), _read_torch),
}


def _from_factory(module: str, name: str) -> Any:
    """Call a function that takes no arguments. A model, or a function of a batch, is used as is."""
    is_file = module.endswith(".py")
    try:
        with _importing_from(Path(module).parent if is_file else Path()):
            members = runpy.run_path(module) if is_file else vars(importlib.import_module(module))
            first, *rest = name.split(".")
            if first not in members:
                public = [member for member in members if not member.startswith("_")]
                raise unknown_name(f"function in {module}", first, public)
            found = members[first]
            for attribute in rest:
                found = getattr(found, attribute)
            return found() if _is_factory(found) else found
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise InputError(
            f"Cannot get a model from {module}:{name}: {type(error).__name__}: {error}"
        ) from error


def _is_factory(found: Any) -> bool:
    if not callable(found) or (hasattr(found, "forward") and not inspect.isclass(found)):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError:
        return False
    return True


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Find the user's modules as ``python`` started in ``folder`` would."""
    sys.path.insert(0, entry := str(folder.resolve()))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(entry)
