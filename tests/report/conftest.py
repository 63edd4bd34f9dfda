from dataclasses import asdict

import pytest
import soundfile

from eartune.runs import RunFolder, Summary
from eartune.scoring import make_normalizer, score_clip, total_score
from tests.support import tiny

CLIPS = 40


@pytest.fixture
def write_run(tmp_path):
    """A run folder whose adapter gets the first `wrong` of 40 three-word clips wrong by a word."""
    audio = tmp_path / "clip.wav"
    soundfile.write(audio, tiny.tones("a b c"), 16_000)

    def write(
        name, wrong, *, seconds=60, normalizer="default", said="a b c", heard="a b x", **options
    ):
        def scored(count):
            rule = make_normalizer(normalizer)
            speaker = options.get("speaker", "speaker")
            return [
                score_clip(f"{i:02}", f"{speaker}{i % 4}", said, heard if i < count else said, rule)
                for i in range(CLIPS)
            ]

        run, clips = RunFolder(tmp_path / "sweep" / name), {"baseline": scored(CLIPS)}
        clips["final"] = clips["best_validation"] = scored(wrong)
        scores = {
            k: total_score(v, normalizer).to_json() | {"split": "test"} for k, v in clips.items()
        }
        for key, lines in clips.items():
            place = {"audio": str(audio), "start": 0.0, "duration": 0.9}
            run.write_predictions(key, [asdict(line) | place for line in lines])
        summary = Summary(
            status=options.get("status", "early_stopped"),
            steps=seconds,
            schedule={"validation_interval": 1, "patience": 5},
            best={"step": 10, **scores["final"]},
            baseline=scores["baseline"],
            final=None if "status" in options else scores["final"],
            seconds={"total": seconds, "train": 0, "validation": 0},
        )
        run.write_summary(summary)
        run.write_config({"seed": 0, "same": 1, **options.get("config", {})}, [])
        for step, extra in ((10, 0), (seconds, 0.1)):
            run.append_metrics({"step": step, "val/wer": scores["final"]["wer"] + extra})
        return run

    return write
