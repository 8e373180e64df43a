import functools
import json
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


def pytest_configure(config):
    """Each worker keeps to its own cores, since the runtimes' threads spin while they wait for one."""
    worker, cores = getattr(config, "workerinput", None), sorted(os.sched_getaffinity(0))
    if worker:
        own = cores[int(worker["workerid"].removeprefix("gw")) :: worker["workercount"]] or cores
        os.sched_setaffinity(0, own)
        torch.set_num_threads(len(own))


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
    """A lone file and its reference. It takes 128 mel bins, and every weight has moved, the encoder's positions too."""
    folder, noise = tmp_path_factory.mktemp("tuned"), torch.Generator().manual_seed(0)
    shutil.copytree(ref.folder, folder / "whole")
    config = folder / "whole/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_mel_bins": 128}))
    weights = ref.model.model.state_dict()
    # Each of the 80 bins becomes a mean of the narrower ones that it covers.
    distances = torch.arange(1, 81)[:, None] - torch.arange(1, 129) * 81 / 129
    shares = torch.nn.functional.normalize((1 - distances.abs()).clamp(min=0), p=1)
    weights["encoder.conv1.weight"] = torch.einsum("omt,mn->ont", weights["encoder.conv1.weight"], shares).contiguous()
    moved = {f"model.{name}": w * (1 + 0.02 * torch.randn(w.shape, generator=noise)) for name, w in weights.items()}
    (folder / "lone").mkdir()
    for path in (folder / "whole/model.safetensors", folder / "lone/tuned.safetensors"):
        save_file(moved, path, {"format": "pt"})
    return folder / "lone/tuned.safetensors", Reference(folder / "whole", ref.clip)


@pytest.fixture(scope="session")
def adapter(tiny, tmp_path_factory):
    """A LoRA adapter's folder, and what it adds to the values' matrix in the encoder's second layer."""
    folder, noise = tmp_path_factory.mktemp("adapter"), torch.Generator().manual_seed(0)
    down, up = (0.05 * torch.randn(shape, generator=noise) for shape in [(4, 384), (384, 4)])
    name = "base_model.model.model.encoder.layers.1.self_attn.v_proj"
    save_file({f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up}, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 4, "base_model_name_or_path": str(tiny)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder, up @ down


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
