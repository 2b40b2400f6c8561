"""The scripts of docs/grpc.md, as they are printed."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient

from tests.support.gateway import environment
from tests.support.pictures import decode, difference, encode, hazy_picture
from tests.support.triton import Triton
from unhaze.models.repository import ModelRepository

ROOT = Path(__file__).parents[2]
PIXELS, FILES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grpc.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("model", [each.name for each in ModelRepository().models() if not each.is_spectral])
def test_one_script_runs_against_the_gateway_and_a_stock_triton(gateway, model, tmp_path):
    hazy = hazy_picture(640, 480)
    (tmp_path / "hazy.png").write_bytes(encode(hazy, "PNG"))
    outputs, descriptions = [], []
    with Triton(ModelRepository().root, load=[model]) as triton:
        for address in gateway.grpc_address, triton.url:
            command = [sys.executable, "-c", PIXELS, address, model, "hazy.png", "dehazed.png"]
            subprocess.run(command, check=True, cwd=tmp_path, env=environment())
            outputs.append(decode((tmp_path / "dehazed.png").read_bytes()).astype(int))
            with InferenceServerClient(address) as client:
                metadata, config = client.get_model_metadata(model), client.get_model_config(model).config
            descriptions.append([list(metadata.inputs), list(metadata.outputs), config.max_batch_size])
    assert difference(outputs[0], hazy) > 1
    assert np.abs(outputs[0] - outputs[1]).max() <= 2
    assert descriptions[0] == descriptions[1]


def test_the_file_example_works(gateway, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    exec(FILES.replace("127.0.0.1:8001", gateway.grpc_address), {})
    rest = gateway.http.post("/v1/dehaze?strength=0.8", content=Path("samples/aero1.jpg").read_bytes())
    assert Path("dehazed.jpg").read_bytes() == rest.content
