#!/bin/sh
# Installs the agent from this checkout into a virtual environment: install.sh FOLDER
# Wheels in edge/wheels/ take the place of the CPU build of ONNX Runtime. PYTHON chooses the interpreter.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
home=$(realpath -m "${1:?give the folder to install into, such as /opt/unhaze}")

"${PYTHON:-python3}" -m venv "$home"
install() { "$home/bin/pip" install --no-cache-dir --only-binary :all: --constraint "$checkout/edge/constraints.txt" "$@"; }
install "${checkout}[video]"

set -- "$checkout"/edge/wheels/*.whl
if [ -e "$1" ]; then
    # The two builds unpack into one folder, so neither may be there when the other comes.
    "$home/bin/pip" uninstall --yes onnxruntime onnxruntime-gpu
    install "$@"
fi

cd "$home" # not the checkout, which Python would import in place of the install
# On the CPU, since an image is built without a GPU. `unhaze models verify` proves that.
UNHAZE_PROVIDER=cpu "$home/bin/python" - <<'PYTHON'
import os, tempfile
import cv2, numpy, unhaze

with tempfile.TemporaryDirectory() as folder:
    hazy = numpy.random.default_rng(0).integers(120, 200, (24, 32, 3), numpy.uint8)
    cv2.imwrite(f"{folder}/hazy.jpg", cv2.resize(hazy, (320, 240)))
    report = unhaze.dehaze_file(f"{folder}/hazy.jpg", f"{folder}/clear.jpg")
print(f"unhaze is installed: {report.model} version {report.version} {report.outcome} a picture", flush=True)
os._exit(0)  # GPU builds can crash as the process ends, which says nothing of the install
PYTHON
