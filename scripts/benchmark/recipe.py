"""The usual recipe: Seq2SeqTrainer with PEFT, on features that were computed beforehand.

Of eartune it takes only the corpus reader and the scoring, so that the two WERs compare.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
    WhisperForConditionalGeneration,
    WhisperProcessor,
    set_seed,
)

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.corpora import Utterance, load_clip
from eartune.scoring import Score, make_normalizer, score_clip, total_score
from scripts.benchmark.meter import Meter
from scripts.splits import prepare_corpus

IGNORED_LABEL = -100


class Examples(torch.utils.data.Dataset[dict[str, Any]]):
    """The features wait on disk, as after `datasets.map`."""

    def __init__(self, clips: Sequence[Utterance], processor: Any, folder: Path) -> None:
        self.clips, self._processor, self._folder = clips, processor, folder
        folder.mkdir(parents=True, exist_ok=True)
        for index, clip in enumerate(clips):
            features = processor.feature_extractor(load_clip(clip), sampling_rate=SAMPLE_RATE_HZ)
            np.save(folder / f"{index}.npy", features.input_features[0])
        texts = [clip.text.capitalize() if clip.text.isupper() else clip.text for clip in clips]
        # The model puts the start token back.
        self._labels = [ids[1:] for ids in processor.tokenizer(texts).input_ids]

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {
            "input_features": torch.from_numpy(np.load(self._folder / f"{index}.npy")),
            "labels": torch.tensor(self._labels[index]),
        }

    def score(self, token_ids: Any) -> Score:
        padded = np.where(token_ids < 0, self._processor.tokenizer.pad_token_id, token_ids)
        heard = self._processor.batch_decode(padded, skip_special_tokens=True)
        normalizer = make_normalizer()
        scored = [
            score_clip(clip.id, clip.speaker, clip.text, text, normalizer)
            for clip, text in zip(self.clips, heard, strict=True)
        ]
        return total_score(scored, "default")


def collate(examples: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "input_features": torch.stack([example["input_features"] for example in examples]),
        "labels": torch.nn.utils.rnn.pad_sequence(
            [example["labels"] for example in examples], True, IGNORED_LABEL
        ),
    }


class MeterCallback(TrainerCallback):
    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._meter.start()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._meter.step_ended()

    def on_evaluate(self, *_: Any, **named: Any) -> None:
        self._meter.validation_ended(named["metrics"]["eval_wer"])


def lora_config() -> LoraConfig:
    return LoraConfig(r=32, lora_alpha=64, lora_dropout=0.05, target_modules=["q_proj", "v_proj"])


def training_arguments(
    folder: Path, epochs: int, max_tokens: int, cpu_bf16: bool
) -> Seq2SeqTrainingArguments:
    on_gpu = torch.cuda.is_available()
    has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    return Seq2SeqTrainingArguments(
        output_dir=str(folder / "checkpoints"),
        num_train_epochs=epochs,
        per_device_train_batch_size=8,
        per_device_eval_batch_size=8,
        learning_rate=1e-3,
        warmup_steps=20,
        use_cpu=cpu_bf16,
        bf16=has_bf16 or cpu_bf16,
        fp16=on_gpu and not has_bf16,
        dataloader_pin_memory=on_gpu,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model="wer",
        greater_is_better=False,
        predict_with_generate=True,
        generation_max_length=max_tokens,
        remove_unused_columns=False,
        label_names=["labels"],
        report_to="none",
        seed=0,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--language", required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--cpu-bf16", action="store_true")
    options = parser.parse_args()

    set_seed(0)
    processor = WhisperProcessor.from_pretrained(
        options.model, language=options.language, task="transcribe"
    )
    base: Any = WhisperForConditionalGeneration.from_pretrained(
        options.model, dtype=torch.float32, use_kernels=False
    )
    base.generation_config.update(
        language=options.language, task="transcribe", forced_decoder_ids=None
    )
    meter = Meter(base)
    meter.watch_stock_passes(base)
    max_tokens = base.config.max_target_positions // 2
    train, val, test = (
        Examples(split.utterances, processor, options.folder / "features" / split.name)
        for split in prepare_corpus(options.corpus).splits
    )
    trainer: Any = Seq2SeqTrainer(
        get_peft_model(base, lora_config()),
        training_arguments(options.folder, options.epochs, max_tokens, options.cpu_bf16),
        data_collator=collate,
        train_dataset=train,
        eval_dataset=val,
        compute_metrics=lambda output: {"wer": val.score(output.predictions).wer},
        callbacks=[MeterCallback(meter)],
    )
    trainer.train()
    meter.write(options.folder / "laps.json")
    trainer.compute_metrics = None
    final = test.score(trainer.predict(test).predictions)
    (options.folder / "summary.json").write_text(json.dumps({"final": final.to_json()}))


if __name__ == "__main__":
    main()
