"""The commands of docs/tutorial.md, as printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from reference import ROOT, SAMPLE_RATE, SPEECH, word_error_rate


def test_the_worked_path_ends_in_a_transcript(wgc, fine_tune, tmp_path):
    ref = fine_tune[1]
    (tmp_path / "my-fine-tune").symlink_to(ref.folder)
    for part, clip in [("calibration", SPEECH), ("test", ref.clip)]:
        (tmp_path / "speech" / part).mkdir(parents=True)
        shutil.copy(clip, tmp_path / "speech" / part)
    (tmp_path / "speech/test" / ref.clip.with_suffix(".txt").name).write_text(ref.text)
    pause = np.zeros(31 * SAMPLE_RATE - len(ref.audio))
    soundfile.write(tmp_path / "long.wav", np.concatenate([ref.audio, pause, ref.audio]), SAMPLE_RATE)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/wgc").symlink_to(wgc)

    *compiling, transcribing = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(script):
        return subprocess.check_output(
            ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, text=True
        )

    [script] = re.findall(r"^import .*^print\(text\)", run("".join(compiling)), re.DOTALL | re.MULTILINE)
    (tmp_path / "transcribe.py").write_text(script)
    assert word_error_rate(re.sub(r"\[.*?\]", "", run(transcribing)), ref.text * 2) <= 0.1
    assert 34.9e6 < sum(file.stat().st_size for file in (tmp_path / "fitted").iterdir()) <= 35e6
    assert "| word errors |" in (tmp_path / "fitted/README.md").read_text() and (tmp_path / "report.html").exists()
