"""Every op of the IR, as each emitter spells it, gives the interpreter's numbers in the real runtime."""

import json
import subprocess

import numpy as np
import openvino
import pytest

from reference import error
from runtimes.coreml import CoreMLModel
from runtimes.onnx_graph import Graph

DTYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "i64": np.int64}


def run_coreml(stem, feed):
    return CoreMLModel(stem.with_suffix(".mlpackage")).predict(feed)


def run_onnx(stem, feed):
    return Graph(stem.with_suffix(".onnx"))(feed)


def run_openvino(stem, feed):
    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": "f32"}
    model = openvino.Core().compile_model(stem.with_suffix(".xml"), "CPU", exact)
    if stem.name == "state":
        feed = feed | {"beam_idx": np.arange(2, dtype=np.int32)}
    return model(feed)


RUNTIMES = {"coreml": run_coreml, "onnx": run_onnx, "openvino": run_openvino, "openvino-stateful": run_openvino}


@pytest.fixture(scope="module")
def suite(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    subprocess.run([built / "examples/suite", folder], check=True)
    return folder


def arrays(ports):
    return {port["name"]: np.array(port["values"], DTYPES[port["dtype"]]).reshape(port["shape"]) for port in ports}


@pytest.mark.parametrize("emitter", RUNTIMES)
def test_every_case(suite, emitter):
    errors = {}
    for folder in sorted((suite / emitter).iterdir()):
        case = json.loads((folder / "case.json").read_text())
        got = RUNTIMES[emitter](folder / folder.name, arrays(case["inputs"]))
        for name, want in arrays(case["outputs"]).items():
            errors[folder.name, name] = error(got[name], want.astype(np.float32)) / case["tolerance"]
    assert len(errors) > 20
    assert {place: ratio for place, ratio in errors.items() if not ratio <= 1} == {}
