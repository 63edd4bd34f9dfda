import torch
import transformers

from eartune.recognizers.moonshine import MoonshineRecognizer
from tests.support import tiny, tiny_families
from tests.support.conformance import CLIPS, Conformance, encode, stock_pipeline


class TestMoonshine(Conformance):
    options = ("model=moonshine",)
    write_model = staticmethod(tiny_families.write_moonshine)

    def stock_loss(self, folder, audio, text):
        model = transformers.MoonshineForConditionalGeneration.from_pretrained(folder)
        labels = [*transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids, 2]
        mean = model(torch.from_numpy(audio)[None], labels=torch.tensor([labels])).loss
        return mean.item() * len(labels)

    def stock_text(self, folder, audio):
        options = {"num_beams": 1, "max_new_tokens": tiny.MAX_TOKENS - 1}
        return stock_pipeline(folder)(audio, generate_kwargs=options)["text"]

    def test_beams_change_what_it_writes(self, folder):
        recognizer = MoonshineRecognizer(str(folder))
        encoded = encode(recognizer, CLIPS)
        plain = recognizer.transcribe(encoded)
        recognizer.beams = 3
        assert recognizer.transcribe(encoded) != plain
        recognizer.beams = 1
        assert recognizer.transcribe(encoded) == plain

    def test_what_needs_the_times_of_words_is_refused(self, run, eartune, tiny_corpus, tmp_path):
        refused = eartune("transcribe", run.path, tiny_corpus / "val0.wav", "--words", exit_code=2)
        assert "doesn't tell when each word was said" in " ".join(refused.err.split())
        refused = eartune("align", run.path, tiny_corpus, tmp_path / "out", exit_code=2)
        assert "doesn't tell when each word was said" in " ".join(refused.err.split())
        assert not (tmp_path / "out").exists()
