"""A whole model in the format of transformers, which needs neither PEFT nor eartune."""

import re
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.inference.formats.base import MAX_PROMPT_TOKENS, Export, ExportFormat
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import Waveform

PIPELINE_MAX_TOKENS = 256  # unless it is told otherwise
USAGE = """```python
from transformers import pipeline

recognize = pipeline("automatic-speech-recognition", {folder!r})
print(recognize("clip.wav"{options})["text"])  # needs ffmpeg, to open the file
```"""


class HfFormat(ExportFormat):
    name, tool, library = "hf", "a transformers pipeline", "transformers"
    quantizations = ("float16", "bfloat16")
    computes_alike = True

    def write(self, export: Export) -> None:
        dtype = getattr(torch, export.quantization or "float32")
        export.recognizer.model.to(dtype).save_pretrained(export.folder)
        export.recognizer.save_processor(export.folder)

    def hear(self, export: Export, clips: Sequence[Waveform], language: str) -> list[str]:
        pipeline: Any = transformers.pipeline(
            "automatic-speech-recognition",
            str(export.folder),
            device="cpu",
            model_kwargs={"use_kernels": False},
        )
        options = export.recognizer.pipeline_options(language)
        inputs = ({"raw": clip, "sampling_rate": SAMPLE_RATE_HZ} for clip in clips)
        texts = (pipeline(clip, **options)["text"] for clip in inputs)
        # A CTC pipeline spells out control tokens, such as <unk>, which eartune leaves out.
        control_tokens = "|".join(map(re.escape, pipeline.tokenizer.all_special_tokens))
        return [re.sub(control_tokens, "", text).strip() for text in texts]

    def usage(self, folder_name: str, recognizer: BaseRecognizer[Any]) -> str:
        options = ""
        if recognizer.taught.longest_label_tokens >= PIPELINE_MAX_TOKENS:
            options = f", max_new_tokens={recognizer.limits.max_tokens - MAX_PROMPT_TOKENS}"
        return USAGE.format(folder=folder_name, options=options)
