import functools
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch

from reference import ROOT, Reference, download
from runtimes.whisper_cpp import WhisperCpp

OPENAI_NAMES = {
    r"^model\.": "", r"\.layers\.": ".blocks.", "fc1": "mlp.0", "fc2": "mlp.2", "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln", "self_attn": "attn", "encoder_attn": "cross_attn", "q_proj": "query", "k_proj": "key",
    "v_proj": "value", "out_proj": "out", r"^encoder\.layer_norm": "encoder.ln_post", "layer_norm": "ln",
    "embed_tokens": "token_embedding", r"embed_positions\.weight": "positional_embedding",
}  # fmt: skip


@pytest.fixture(scope="session")
def installed():
    """The folder that `install` filled."""
    return Path(os.environ["WGC_CONFORMANCE_CACHE"])


@pytest.fixture(scope="session")
def built():
    """The folder of wgc and its examples. `cargo test` shares this build."""
    subprocess.run(["cargo", "build", "--locked", "--bins", "--examples"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"


@pytest.fixture(scope="session")
def wgc(request):
    return ROOT / os.environ["WGC"] if "WGC" in os.environ else request.getfixturevalue("built") / "wgc"


@pytest.fixture(scope="session")
def whisper_cpp(installed):
    """Built with OpenVINO, so it runs any encoder that lies beside the model."""
    return WhisperCpp(installed / "whisper.cpp")


@pytest.fixture(scope="session")
def clip(whisper_cpp):
    """A recording, since tiny is so unsure of wgc's synthetic clip that rounding alone changes its words."""
    return Path(os.environ.get("WGC_SPEECH", whisper_cpp.sample))


@pytest.fixture(scope="session")
def tiny():
    return download()


@pytest.fixture(scope="session")
def ref(tiny, clip):
    return Reference(tiny, clip)


@pytest.fixture(scope="session")
def short_ref(tiny, clip):
    return Reference(tiny, clip, seconds=15)


@pytest.fixture(scope="session")
def bare_pt(ref, tmp_path_factory):
    """tiny as OpenAI ships it: float16, under its own names, with no side file."""
    weights = {}
    for name, weight in ref.model.model.state_dict().items():
        for pattern, word in OPENAI_NAMES.items():
            name = re.sub(pattern, word, name)
        weights[name] = weight.half()
    path = tmp_path_factory.mktemp("bare") / "tiny.pt"
    torch.save({"model_state_dict": weights}, path)
    return path


@pytest.fixture(scope="session")
def compiled(wgc, tiny, tmp_path_factory):
    """Runs `wgc compile` with these options, once, and gives the output folder."""

    @functools.cache
    def compile_once(options, model=tiny):
        folder = tmp_path_factory.mktemp("out")
        subprocess.run([wgc, "compile", model, "--name", "tiny", "--out-dir", folder, *shlex.split(options)], check=True)
        return folder

    return compile_once
