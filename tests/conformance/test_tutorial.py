"""The commands of docs/tutorial.md, as printed."""

import os
import re
import shutil
import subprocess

import numpy as np
import soundfile

from reference import ROOT, SAMPLE_RATE, SPEECH, word_error_rate


def test_the_worked_path_ends_in_subtitles(wgc, installed, fine_tune, tmp_path):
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

    commands = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    path = os.pathsep.join([str(tmp_path / "bin"), str(installed / "whisper.cpp/bin"), os.environ["PATH"]])
    subprocess.run(["bash", "-e", "-c", "".join(commands)], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)

    cues = re.findall(r"00:00:(\d\d),\d+ --> \S+\n(.*)", (tmp_path / "long.wav.srt").read_text())
    late = " ".join(text for start, text in cues if int(start) >= 25 and not text.strip().startswith(("[", "(")))
    assert word_error_rate(late, ref.text) <= 0.1
    assert "| word errors |" in (tmp_path / "smallest/README.md").read_text() and (tmp_path / "sizes.html").exists()
