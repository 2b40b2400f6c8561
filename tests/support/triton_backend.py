"""Stands in for Triton's ONNX Runtime backend, which NVIDIA's wheel leaves out. Triton imports this file."""

import json
from pathlib import Path

import onnxruntime
import triton_python_backend_utils as triton


def open_session():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(Path(triton.get_model_dir(), "model.onnx")), options)


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        """Like the real backend, it fills in a version's outputs only where the configuration lists none."""
        if not config.as_dict()["output"]:
            for output in open_session().get_outputs():
                config.add_output({"name": output.name, "data_type": "TYPE_FP32", "dims": output.shape[1:]})
        return config

    def initialize(self, arguments):
        """Like the real backend, it gives the listed outputs, and refuses a graph that lacks one."""
        self.session = open_session()
        self.outputs = [output["name"] for output in json.loads(arguments["model_config"])["output"]]
        if lacking := set(self.outputs) - {output.name for output in self.session.get_outputs()}:
            raise triton.TritonModelException(f"unexpected inference output {lacking}")

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        names = self.outputs
        values = self.session.run(names, {tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
        return triton.InferenceResponse([triton.Tensor(*pair) for pair in zip(names, values, strict=True)])
