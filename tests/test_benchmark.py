"""The benchmark's bookkeeping, on a tiny model."""

import json
import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import WhisperForConditionalGeneration

from eartune.errors import EartuneError
from eartune.recognizers import WhisperRecognizer
from scripts.benchmark.contenders import Result, Task, run_recipe
from scripts.benchmark.meter import Meter
from scripts.benchmark.random_model import Shape, write_random_model
from scripts.benchmark.seeds import measure_harm, write_noise_corpus
from scripts.benchmark.subset import write_subset
from scripts.benchmark.table import compare
from scripts.splits import prepare_corpus
from tests.support import tiny
from tests.support.runs import PROJECT
from tests.support.tiny import WORDS, tones


def matrix_rate(in_half):
    return 40e9 if in_half else 20e9


def result(step_seconds, wers):
    step = {"seconds": step_seconds, "flop": 10e9, "half": step_seconds == 1}
    laps = [lap for wer in wers for lap in (step, step, {"seconds": 2, "wer": wer})]
    return Result(laps, None, 100, 2e9, {"wer": 0.2, "wer_interval": [0.1, 0.3]})


def test_the_table_times_the_first_validation_that_is_as_good_as_the_recipes_best():
    table = compare(result(9, [0.3, 0.4]), result(1, [0.5, 0.3]), matrix_rate, trained=True)
    assert "| Seconds for the epochs and their validations | 40 | 8 | 5.0 |" in table
    assert "| Seconds to the recipe's best validation WER | 20 | 8 | 2.5 |" in table
    assert "| 6% of 20 GFLOP/s, 32-bit | 25% of 40 GFLOP/s, 16-bit |" in table
    worse = compare(result(9, [0.3]), result(1, [0.5]), matrix_rate, trained=True)
    assert "best validation WER | 20 | never |  |" in worse


def test_the_meter_counts_what_torch_counts(tiny_model, tmp_path):
    model = WhisperForConditionalGeneration.from_pretrained(tiny_model, attn_implementation="eager")
    model.requires_grad_(False)  # but for the positions, so that gradients pass every layer
    model.model.decoder.embed_positions.requires_grad_(True)
    model.model.encoder.embed_positions.requires_grad_(True)
    meter = Meter(model)
    meter.watch_stock_passes(model)
    features = torch.randn(2, 80, 2 * model.config.max_source_positions)
    with FlopCounterMode(display=False) as counter:
        model(
            features, decoder_input_ids=torch.ones(2, 9, dtype=torch.long)
        ).logits.sum().backward()
    meter.step_ended()
    meter.write(tmp_path / "laps.json")
    counts = counter.get_flop_counts()["Global"]
    del counts[torch.ops.aten.convolution]
    (lap,) = json.loads((tmp_path / "laps.json").read_text())["laps"]
    assert lap["flop"] == sum(counts.values())


def test_a_subset_is_spread_over_each_split_and_named_after_its_clips(tiny_corpus, tmp_path):
    folder = write_subset(tiny_corpus, tmp_path, (4, 100, 1))
    whole, part = prepare_corpus(tiny_corpus), prepare_corpus(folder)
    assert [c.text for c in part.train.utterances] == [c.text for c in whole.train.utterances[::4]]
    assert [len(split.utterances) for split in part.splits] == [4, 7, 1]
    assert write_subset(tiny_corpus, tmp_path, None) != folder


def test_a_folder_of_someone_elses_is_not_emptied(tiny_corpus, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(EartuneError, match="is not the benchmark's"):
        run_recipe(Task(tiny_corpus, "model", "en", 1), tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_random_model_of_another_shape_loads(tiny_model, tmp_path):
    write_random_model(Shape(width=64, layers=2, mel_bins=128), tiny_model, tmp_path)
    recognizer = WhisperRecognizer(str(tmp_path))
    (group,) = recognizer.encode([tones(WORDS[0])], ["en"]).groups
    assert group.encoder_states.shape[-1] == 64
    assert len(recognizer.model.model.decoder.layers) == 2


@pytest.mark.slow
def test_both_contenders_take_the_same_steps(tiny_model, tiny_corpus, tmp_path):
    command = [sys.executable, "-m", "scripts.benchmark", tiny_corpus, tmp_path, "logger=none"]
    table = subprocess.check_output([*command, "--model", tiny_model], cwd=PROJECT, text=True)
    assert "Test WER" in table
    for contender in ("recipe", "eartune"):
        laps = json.loads((tmp_path / contender / "laps.json").read_text())["laps"]
        assert [lap.get("flop", 0) > 0 for lap in laps] == [True, True, False] * 2


def test_harm_is_measured_on_each_general_corpus_and_on_noises(
    trained_model, tiny_corpus, tmp_path
):
    (tmp_path / "sounds").mkdir()
    tiny.write_audio(tmp_path / "sounds" / "beep.wav", tiny.tones("a"))
    noises = write_noise_corpus(tmp_path / "sounds", tmp_path)
    figures = measure_harm(trained_model, [tiny_corpus], noises)
    assert figures.pop("tones: WER") < 50
    assert figures == {"tones: marks": 0, "tones: empty transcripts": 0, "Noises with any text": 1}
