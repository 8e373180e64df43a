"""wgc and huggingface_hub each find, offline, what the other downloaded."""

import filecmp
import json
import os
import subprocess

from huggingface_hub import hf_hub_download, scan_cache_dir

REPOSITORY = "openai/whisper-tiny"


def compile_by_name(wgc, out, **environment):
    command = [wgc, "compile", "tiny", "-o", "openvino", "--out-dir", out, "--json"]
    return json.loads(subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout)


def test_wgc_reads_pythons_cache(wgc, tiny, tmp_path):
    assert tiny.name in json.dumps(compile_by_name(wgc, tmp_path, HF_HUB_OFFLINE="1"))


def test_python_reads_wgcs_cache(wgc, tiny, tmp_path):
    cache = tmp_path / "cache"
    compile_by_name(wgc, tmp_path / "out", HF_HUB_CACHE=str(cache))
    for name in ("model.safetensors", "config.json"):
        ours = hf_hub_download(REPOSITORY, name, cache_dir=cache, local_files_only=True)
        assert os.readlink(ours) == os.readlink(tiny / name)
        assert filecmp.cmp(ours, tiny / name, shallow=False)
    scan = scan_cache_dir(cache)
    assert (scan.warnings, [(found.repo_id, list(found.refs)) for found in scan.repos]) == (
        [],
        [(REPOSITORY, ["main"])],
    )
