"""Models and a corpus small enough to train in a second, the same bytes every time."""

import json
import zlib

import numpy as np
import soundfile

WORDS = "abcdef"
WINDOW_SECONDS = 3
MAX_TOKENS = 24
CONTROL_TOKENS = [
    f"<|{name}|>"
    for name in (
        *("endoftext", "startoftranscript", "en", "de", "translate", "transcribe"),
        *("startofprev", "nospeech", "notimestamps"),
    )
]
TIMESTAMPS = [f"<|{frame / 50:.2f}|>" for frame in range(50 * WINDOW_SECONDS + 1)]


def write_model(folder, *, mel_bins=80, multilingual=True, dtype="float32", seed=0):
    import torch
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    pieces = [*sorted(ByteLevel.alphabet()), *(f"Ġ{word}" for word in WORDS), *CONTROL_TOKENS]
    pieces += TIMESTAMPS
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = transformers.WhisperTokenizer(vocab=ids, merges=[("Ġ", word) for word in WORDS])
    tokenizer.add_tokens(CONTROL_TOKENS, special_tokens=True)
    end, start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
    token_settings = {
        "bos_token_id": end,
        "eos_token_id": end,
        "pad_token_id": end,
        "decoder_start_token_id": start,
    }
    config = transformers.WhisperConfig(
        vocab_size=len(ids),
        num_mel_bins=mel_bins,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        max_source_positions=50 * WINDOW_SECONDS,
        max_target_positions=MAX_TOKENS,
        begin_suppress_tokens=None,
        **token_settings,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    fill(model, seed)
    model.proj_out.weight.data[-len(TIMESTAMPS) :] *= 0.1  # or it would write little else
    languages = {
        "lang_to_id": {token: ids[token] for token in ("<|en|>", "<|de|>")},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")},
    }
    model.generation_config = transformers.GenerationConfig(
        max_length=MAX_TOKENS,
        is_multilingual=multilingual,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        suppress_tokens=[ids["#"], *range(end + 1, ids["<|notimestamps|>"])],
        begin_suppress_tokens=[ids["Ġ"], end],
        **token_settings,
        **(languages if multilingual else {}),
    )
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(mel_bins, chunk_length=WINDOW_SECONDS)
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
    return folder


def write_ctc_model(folder, *, model_type="wav2vec2", vocabulary=True, dropout=0.1):
    """Like wav2vec2-base-960h, it spells in capitals and has a group norm."""
    import transformers

    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *WORDS.upper()]
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        conv_dim=[16] * 3,
        conv_kernel=[40, 8, 4],
        conv_stride=[20, 4, 4],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        **dict.fromkeys(["hidden_dropout", "activation_dropout", "final_dropout"], dropout),
    )
    model = transformers.AutoModelForCTC.from_config(config)
    fill(model, seed=0)
    (model if vocabulary else model.base_model).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    if vocabulary:
        (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    return folder


def fill(model, seed):
    import torch

    for name, parameter in model.named_parameters():
        # NumPy's legacy generator is frozen, so stored runs keep matching this model.
        draws = np.random.RandomState(zlib.crc32(name.encode()) + seed).randn(*parameter.shape)
        scale = 0.3 if "embed" in name else 0.1
        parameter.data.copy_(torch.from_numpy(scale * draws + name.endswith("norm.weight")))


def tones(text, seconds_per_word=0.3):
    """Each word is a pitch of its own."""
    times = np.arange(int(16_000 * seconds_per_word)) / 16_000
    pitches_hz = [300 * 1.6 ** WORDS.index(word) for word in text.lower().split()]
    return np.concatenate([0.3 * np.sin(2 * np.pi * hz * times) for hz in pitches_hz]).astype("f")


def write_audio(path, *parts):
    soundfile.write(path, np.concatenate(parts), 16_000)


def write_corpus(folder, *, train=16, val=7, test=5, seed=0):
    random = np.random.RandomState(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in {"train": train, "val": val, "test": test}.items():
        lines = []
        for index in range(count):
            text = " ".join(random.choice(list(WORDS), random.randint(1, 5)))
            audio = tones(text)
            name = f"{split}{index}.wav"
            soundfile.write(folder / name, audio + 0.01 * random.randn(len(audio)), 16_000)
            clip = {"audio_filepath": name, "duration": len(audio) / 16_000, "text": text}
            lines.append({**clip, "speaker": f"{split}{index % 3}", "language": "en"})
        if lines:
            write_manifest(folder / f"{split}.jsonl", lines)
    return folder


def write_manifest(path, clips):
    path.write_text("".join(json.dumps(clip) + "\n" for clip in clips))


def read_manifest(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def overrides(model, corpus):
    """Four batches an epoch."""
    return [
        "data=corpus",
        f"data.root={corpus}",
        f"model.name={model}",
        "data.batch_size=4",
        "data.joined_share=0.3",  # so that even a short run has joined batches
        "data.speeds=[1.0]",
        "data.silence_share=0.1",
        # Each costs every run a decoding pass. `runs.KEEPING` turns them on.
        *("replay=none", "scoring.drift_clips=0", "data.restyle=false"),
        "adapter.rank=4",
        "optimizer.lr=0.02",
        "trainer=cpu",
        "trainer.max_epochs=2",
        "trainer.log_every_n_steps=2",
        "logger=none",
    ]


def without_adapter_settings(settings):
    """For `adapter=full`, which has no rank."""
    return [setting for setting in settings if not setting.startswith("adapter.")]
