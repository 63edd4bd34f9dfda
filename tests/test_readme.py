import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from eartune.demo import DEMO_CORPUS
from tests.support import tiny
from tests.support.runs import PROJECT


@pytest.mark.slow
def test_its_commands_run(tmp_path):
    """On a few of the demo's clips, and with one step for each training."""
    for split in ("train", "val", "test"):
        clips = tiny.read_manifest(DEMO_CORPUS / f"{split}.jsonl")[:2]
        for clip in clips:
            clip["audio_filepath"] = str(DEMO_CORPUS / clip["audio_filepath"])
        (tmp_path / "my_corpus").mkdir(exist_ok=True)
        tiny.write_manifest(tmp_path / "my_corpus" / f"{split}.jsonl", clips)
    shutil.copy(clips[0]["audio_filepath"], tmp_path / "interview.m4a")
    shutil.copy(PROJECT / "train.py", tmp_path)
    lines = (PROJECT / "README.md").read_text().splitlines()
    commands = [line for line in lines if line.startswith(("python train.py", "eartune "))]
    assert len(commands) >= 6
    for line in commands:
        program, *arguments = shlex.split(line, comments=True)
        if program == "python":
            arguments.append("trainer.max_steps=1")
        subprocess.run(
            [Path(sys.executable).with_name(program), *arguments], cwd=tmp_path, check=True
        )
    assert (tmp_path / "report.html").exists()
