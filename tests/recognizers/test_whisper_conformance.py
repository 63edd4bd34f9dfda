"""Whisper against stock transformers, transcribing and translating."""

import json
import shutil

import pytest
import sacrebleu
import torch
import transformers

import eartune
from eartune.batching.clip_set import ClipSet
from eartune.corpora import Utterance
from eartune.inference.opening import ModelSource
from eartune.recognizers.model_files import ModelFiles
from tests.support import tiny
from tests.support.conformance import Conformance, stock_pipeline
from tests.support.runs import validations
from tests.support.tone_weights import TONE_WEIGHTS


class TestWhisper(Conformance):
    learning_by_heart = ("optimizer.lr=0.01", "trainer.max_steps=120")
    seconds_per_character = 0.3
    task = "transcribe"

    def write_model(self, folder):
        shutil.copyfile(TONE_WEIGHTS, tiny.write_model(folder) / "model.safetensors")

    def stock_loss(self, folder, audio, text):
        model = transformers.WhisperForConditionalGeneration.from_pretrained(folder).float()
        processor = transformers.WhisperProcessor.from_pretrained(folder)
        prompt = ["<|startoftranscript|>", "<|en|>", f"<|{self.task}|>", "<|notimestamps|>"]
        words = [*processor.tokenizer.tokenize(f" {text}"), "<|endoftext|>"]
        token_ids = torch.tensor([processor.tokenizer.convert_tokens_to_ids(prompt + words)])
        labels = token_ids[:, 1:].clone()
        labels[:, : len(prompt) - 1] = -100
        inputs = processor(audio, sampling_rate=16_000, return_tensors="pt")
        output = model(**inputs, decoder_input_ids=token_ids[:, :-1], labels=labels)
        return output.loss.item() * len(words)

    def stock_text(self, folder, audio):
        options = {"language": "en", "task": self.task, "num_beams": 1, "max_new_tokens": 20}
        return stock_pipeline(folder)(audio, generate_kwargs=options)["text"]


class TestTranslation(TestWhisper):
    options = ("model.task=translate",)
    task = "translate"

    def test_chrf_steers_the_run_and_is_reported(self, run, tiny_corpus, eartune):
        summary, final = run.read_summary(), run.read_predictions("final")
        assert (summary.monitor, summary.direction) == ("chrf", "max")
        assert summary.best["chrf"] == max(validations(run, "val/chrf").values())
        expected = sacrebleu.corpus_chrf(
            [clip.hypothesis for clip in final], [[clip.reference for clip in final]]
        ).score
        assert summary.final["chrf"] == expected > 0
        assert f"chrF {expected:.1f}" in eartune("evaluate", run.path, tiny_corpus).out
        assert json.loads(eartune("compare", run.path, "--json").out)["monitor"] == "chrf"

    def test_it_makes_no_corpus(self, run, tiny_corpus, tmp_path):
        with pytest.raises(eartune.EartuneError, match="This model translates"):
            eartune.label(run.path, tiny_corpus / "val0.wav", tmp_path / "out")

    def test_going_on_from_it_needs_the_task_to_be_named(self, run, folder, train, refusal):
        options = [f"adapter.start_from={run.adapters_path / 'best'}", f"model.name={folder}"]
        assert "was made to translate. Set model.task=" in refusal(*options)
        later = train(*options, "model.task=transcribe", "trainer.max_steps=1")
        assert later.read_summary().monitor == "wer"

    def test_an_export_translates_without_being_told(self, run, tmp_path, monkeypatch):
        eartune.export(run.path, tmp_path / "out")
        assert stock_pipeline(tmp_path / "out").model.generation_config.task == "translate"
        uploaded = ModelFiles("me/mine", tmp_path / "out", "a commit")
        monkeypatch.setattr("eartune.inference.opening.fetch_model", lambda name: uploaded)
        assert ModelSource.find("me/mine").origin.model_options == {"task": "translate"}


def test_a_translation_from_turkish_is_cased_as_english():
    clip = Utterance("1", "a.wav", "THIS IS IT", 1.0)
    clips = ClipSet("", [clip], {None: "tr"}, sentence_case=True, written_in="en")
    assert clips.label(clip) == "This is it"


def test_a_task_that_the_model_lacks_is_refused(refusal, tmp_path):
    english_only = tiny.write_model(tmp_path / "model", multilingual=False)
    assert "can't translate" in refusal("model.task=translate", f"model.name={english_only}")
    assert "not one of transcribe, translate" in refusal("model.task=translation")
