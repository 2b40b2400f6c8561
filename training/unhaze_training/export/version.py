"""Checks a trained network, scores it, and adds it to a model repository."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from torch import nn

from unhaze.errors import ModelOutputError
from unhaze.models.bands import CELL
from unhaze.models.onnx_runtime import OnnxRuntime
from unhaze.models.repository import (
    CARD_FORMAT,
    EVIDENCE_CARD_FORMAT,
    SPECTRAL_CARD_FORMAT,
    Model,
    ModelRepository,
)
from unhaze.models.runtime import verify
from unhaze.pipeline import Dehazer, Options
from unhaze.storage.atomic import write_atomic
from unhaze_training import runs
from unhaze_training.errors import ExportError
from unhaze_training.evaluation.scores import evaluate
from unhaze_training.export import card, checks, ensemble, precision, triton
from unhaze_training.export.graph import field_graph, to_onnx
from unhaze_training.export.weights import halve
from unhaze_training.networks import count_parameters
from unhaze_training.networks.fast import Fast
from unhaze_training.networks.spectral import Spectral
from unhaze_training.spectral.scores import evaluate_pairs

NAME = re.compile(r"[a-z0-9][a-z0-9-]*(?<!-field)(?<!-resize)(?<!-apply)")
_FORMATS: dict[type, int] = {Fast: EVIDENCE_CARD_FORMAT, Spectral: SPECTRAL_CARD_FORMAT}


def export(
    run: Path,
    repository: Path,
    name: str | None = None,
    version: int | None = None,
    pairs: Sequence[Path] = (),
    notes: str = "",
) -> Model:
    """The new version appears whole or not at all, and never replaces another. Raises ExportError."""
    network, record = runs.load_weights(run)
    name = name or record.recipe["model"]
    if not NAME.fullmatch(name):
        raise ExportError(
            f"{name!r} cannot name a model: use a-z, 0-9 and -, without -field, -resize or -apply"
        )
    existing = ModelRepository(repository).versions(name)
    if version is None:
        version = max(existing, default=0) + 1
    elif version <= max(existing, default=0):
        raise ExportError(f"{repository} has version {existing[-1]} of {name}; a new one must be higher")
    facts: dict[str, Any] = {
        "format": _FORMATS.get(type(network), CARD_FORMAT),
        "name": name,
        "version": version,
        "parameters": count_parameters(network),
        "size": record.recipe["size"] * (CELL if isinstance(network, Spectral) else 1),
        "description": card.DESCRIPTIONS[record.recipe["model"]],
        "training": asdict(record),
    }
    repository.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=repository) as staging:
        staged = Model(name, version, Path(staging, f"{name}-field", str(version)), facts)
        field = _write_network(network, staged)
        _write_card(staged, notes)
        facts["scores"] = {
            folder.resolve().name: _score(folder, Dehazer(staging), staged) for folder in pairs
        }
        _write_card(staged, notes)
        _install(staged, field, repository)
    return ModelRepository(repository).resolve(name, version)


def _score(pairs: Path, dehazer: Dehazer, model: Model) -> dict[str, float]:
    options = Options(model.name)
    if model.is_spectral:
        return evaluate_pairs(pairs, dehazer, options).means("dehazed")
    return evaluate(pairs, lambda picture: dehazer.process_array(picture, options)).means("dehazed")


def _write_network(network: nn.Module, staged: Model) -> onnx.ModelProto:
    graph = field_graph(network)
    field = to_onnx(graph, staged.input_shape)
    halve(field)
    triton.name_after_weights(field)
    onnx.checker.check_model(field)
    if objections := sorted(set(checks.tensorrt_objections(field))):
        raise ExportError(f"TensorRT would refuse this graph: {'; '.join(objections)}")
    staged.folder.mkdir(parents=True)
    onnx.save(field, staged.network)
    reference = (checks.reference_planes if staged.is_spectral else checks.reference_thumbnails)(staged.size)
    thumbnails = (reference / 255).astype(np.float32)
    outputs = OnnxRuntime(staged).run(thumbnails)
    checks.check_against_torch(graph, thumbnails, outputs)
    stored: dict[str, Any] = {
        name: value.astype(np.float16) for name, value in outputs.items() if name != "detail"
    }
    np.savez_compressed(staged.folder / "reference.npz", thumbnail=reference, **stored)
    if isinstance(network, Fast):
        _write_mixed(precision.mixed(field, Fast.ROUGH), staged)
    return field


def _write_mixed(graph: onnx.ModelProto, staged: Model) -> None:
    """A graph whose rounding would fail the reference check is left out, and the version runs in FP32."""
    triton.name_after_weights(graph)
    onnx.save(precision.simulated(graph), staged.mixed_network)
    try:
        verify(OnnxRuntime(staged, network=staged.mixed_network), staged)
    except ModelOutputError:
        staged.mixed_network.unlink()
    else:
        onnx.save(graph, staged.mixed_network)


def _write_card(staged: Model, notes: str) -> None:
    (staged.folder / "card.json").write_text(json.dumps(staged.card, indent=1) + "\n", "utf-8")
    (staged.folder / "CARD.md").write_text(card.render(staged.card, notes), "utf-8")


def _install(staged: Model, field: onnx.ModelProto, repository: Path) -> None:
    name = staged.name
    home, config = repository / f"{name}-field", triton.field_config(f"{name}-field", field)
    paths = {
        home / "configs/tensorrt.pbtxt": triton.tensorrt_config(home.name, field),
        home / "config.pbtxt": config,
    }
    for path, text in paths.items():
        # Triton has one configuration for all versions of a model. One that will do is kept, with its edits.
        old = path.read_text() if path.exists() else None
        if old and triton.suits(old, text) and triton.suits(text, old):
            continue
        if old and not triton.suits(text, old):
            raise ExportError(f"other versions of {name} have other tensor shapes: choose another --name")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, text.encode())
    if not staged.is_spectral:  # an ensemble takes bare RGB pixels, which have no wavelengths
        _install_ensemble(staged, field, repository)
    staged.folder.rename(home / str(staged.version))


def _install_ensemble(staged: Model, field: onnx.ModelProto, repository: Path) -> None:
    """It and its small graphs hold no weights, and serve the newest version only."""
    name, version = staged.name, str(staged.version)
    steps = {
        f"{name}-resize": ensemble.resize_graph(staged.size),
        f"{name}-field": field,
        f"{name}-apply": ensemble.apply_graph(staged.size, triton.shapes(field.graph.output)),
    }
    derived = {
        step: (triton.step_config(step, graph), "model.onnx", graph.SerializeToString())
        for step, graph in steps.items()
        if graph is not field
    }
    note = b"Triton needs a version folder for an ensemble, though it holds no model.\n"
    derived[name] = (triton.ensemble_config(name, steps, staged.version), "README", note)
    for step, (step_config, file, content) in derived.items():
        shutil.rmtree(repository / step, ignore_errors=True)
        (repository / step / version).mkdir(parents=True)
        write_atomic(repository / step / version / file, content)
        write_atomic(repository / step / "config.pbtxt", step_config.encode())
