"""Triton's config.pbtxt files, derived from the graphs that they describe."""

import hashlib
from collections.abc import Iterable, Mapping

import onnx

MAX_BATCH = 8
ENGINE_CACHE = "/var/cache/unhaze-engines"
TYPES: dict[int, str] = {onnx.TensorProto.FLOAT: "TYPE_FP32", onnx.TensorProto.UINT8: "TYPE_UINT8"}


def shapes(tensors: Iterable[onnx.ValueInfoProto]) -> dict[str, list[int]]:
    """Each tensor's shape without its batch, with −1 for a free length."""
    return {t.name: [length.dim_value or -1 for length in t.type.tensor_type.shape.dim[1:]] for t in tensors}


def _head(name: str, engine: str, **sides: Iterable[onnx.ValueInfoProto]) -> str:
    lines = [f'name: "{name}"', engine, f"max_batch_size: {MAX_BATCH}"]
    for side, tensors in sides.items():
        for tensor in tensors:
            kind, dims = TYPES[tensor.type.tensor_type.elem_type], shapes([tensor])[tensor.name]
            lines.append(f'{side} {{ name: "{tensor.name}" data_type: {kind} dims: {dims} }}')
    return "\n".join(lines) + "\n"


def step_config(name: str, model: onnx.ModelProto) -> str:
    return _head(name, 'backend: "onnxruntime"', input=model.graph.input, output=model.graph.output)


def field_config(name: str, model: onnx.ModelProto) -> str:
    # One configuration holds for all versions, and older ones have no evidence. Given no outputs, Triton
    # reads each version's own from its graph.
    listed = [] if "evidence" in shapes(model.graph.output) else model.graph.output
    head = _head(name, 'backend: "onnxruntime"', input=model.graph.input, output=listed)
    # Callers ask for a version by number. Batches form from what is queued, without waiting for more.
    return head + "version_policy { all {} }\ndynamic_batching {}\n"


def tensorrt_config(name: str, model: onnx.ModelProto) -> str:
    """configs/tensorrt.pbtxt, which Triton takes for config.pbtxt when given --model-config-name=tensorrt."""
    [(tensor, dims)] = shapes(model.graph.input).items()
    one, most = (f"{tensor}:{'x'.join(map(str, [batch, *dims]))}" for batch in (1, MAX_BATCH))
    parameters = {
        # With FP16, TensorRT may round any layer, and would move the field by more than verifying allows.
        "precision_mode": "FP32",
        # With every shape given, the engine is built as the model loads, and not for each new batch size.
        "trt_profile_min_shapes": one,
        "trt_profile_opt_shapes": one,
        "trt_profile_max_shapes": most,
        "trt_engine_cache_enable": "true",
        "trt_engine_cache_path": ENGINE_CACHE,
    }
    lines = [
        "optimization { execution_accelerators { gpu_execution_accelerator {",
        '  name: "tensorrt"',
        *(f'  parameters {{ key: "{key}" value: "{value}" }}' for key, value in parameters.items()),
        "} } }",
    ]
    return field_config(name, model) + "\n".join(lines) + "\n"


def name_after_weights(model: onnx.ModelProto) -> None:
    """ONNX Runtime keys a cached engine by the graph's names, and would give new weights the old engine."""
    model.graph.name = f"field_{hashlib.sha256(model.SerializeToString()).hexdigest()[:16]}"


def ensemble_config(name: str, steps: Mapping[str, onnx.ModelProto], version: int) -> str:
    """Its steps name their `version`: after a rollback, the network's highest is the one withdrawn."""
    graphs = [model.graph for model in steps.values()]
    lines = ["ensemble_scheduling {"]
    for step, graph in zip(steps, graphs, strict=True):
        lines += ["  step {", f'    model_name: "{step}"', f"    model_version: {version}"]
        for side, tensors in (("input", graph.input), ("output", graph.output)):
            lines += [f'    {side}_map {{ key: "{t.name}" value: "{t.name}" }}' for t in tensors]
        lines.append("  }")
    head = _head(name, 'platform: "ensemble"', input=graphs[0].input, output=graphs[-1].output)
    return head + "\n".join([*lines, "}"]) + "\n"


def suits(config: str, other: str) -> bool:
    """Whether the versions that `other` was written for can be served under `config`."""
    ours, theirs = (
        {line for line in c.splitlines() if line.startswith(("input ", "output "))} for c in (config, other)
    )
    lists_outputs = any(line.startswith("output ") for line in ours)
    return ours == theirs if lists_outputs else ours <= theirs
