import functools
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from reference import ROOT, Reference, download, openai_name
from runtimes.whisper_cpp import WhisperCpp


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
    weights = {openai_name(name): weight.half() for name, weight in ref.model.model.state_dict().items()}
    path = tmp_path_factory.mktemp("bare") / "tiny.pt"
    torch.save({"model_state_dict": weights}, path)
    return path


@pytest.fixture(scope="session")
def fine_tune(ref, tmp_path_factory):
    """A lone file in which every weight has moved a little, the encoder's positions too, and its reference."""
    folder, noise = tmp_path_factory.mktemp("tuned"), torch.Generator().manual_seed(0)
    shutil.copytree(ref.folder, folder / "whole")
    weights = ref.model.model.state_dict()
    moved = {f"model.{name}": w * (1 + 0.02 * torch.randn(w.shape, generator=noise)) for name, w in weights.items()}
    (folder / "lone").mkdir()
    for path in (folder / "whole/model.safetensors", folder / "lone/tuned.safetensors"):
        save_file(moved, path, {"format": "pt"})
    return folder / "lone/tuned.safetensors", Reference(folder / "whole", ref.clip)


@pytest.fixture(scope="session")
def compiled(wgc, tiny, tmp_path_factory):
    """Runs `wgc compile` with these options, once, and gives the output folder."""

    @functools.cache
    def compile_once(options, model=tiny):
        folder = tmp_path_factory.mktemp("out")
        subprocess.run(
            [wgc, "compile", model, "--name", "tiny", "--out-dir", folder, *shlex.split(options)], check=True
        )
        return folder

    return compile_once
