"""Tiny random checkpoints of Parakeet, w2v-BERT, MMS and Moonshine, laid out like real ones."""

import json

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.support import tiny

MMS_LETTERS = {"eng": "fedcba", "deu": "abcdefäöü"}
PARAKEET_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PARAKEET_ENCODER |= {"intermediate_size": 64, "subsampling_conv_channels": 4, "scale_input": False}


def write_parakeet(folder):
    merges = [("▁", word) for word in tiny.WORDS]
    tokens = ["<unk>", "▁", *tiny.WORDS, *map("".join, merges), "<pad>"]
    pieces = Tokenizer(models.BPE({t: i for i, t in enumerate(tokens)}, merges, unk_token="<unk>"))
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(tokens), pad_token_id=len(tokens) - 1, encoder_config=PARAKEET_ENCODER
    )
    model = transformers.ParakeetForCTC(config)
    tiny.fill(model, seed=0)
    model.save_pretrained(folder)
    transformers.ParakeetTokenizer(
        tokenizer_object=pieces, pad_token="<pad>", unk_token="<unk>"
    ).save_pretrained(folder)
    transformers.ParakeetFeatureExtractor().save_pretrained(folder)
    return folder


def write_parakeet_tdt(folder, durations=(0, 1, 2, 3, 4)):
    merges = [("▁", word) for word in tiny.WORDS]
    tokens = ["<unk>", "<pad>", "▁", *tiny.WORDS, *map("".join, merges)]
    pieces = Tokenizer(models.BPE({t: i for i, t in enumerate(tokens)}, merges, unk_token="<unk>"))
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    pieces.add_special_tokens(["<blank>"])
    blank = len(tokens)
    config = transformers.ParakeetTDTConfig(
        vocab_size=blank + 1,
        blank_token_id=blank,
        pad_token_id=1,
        decoder_hidden_size=32,
        num_decoder_layers=1,
        durations=list(durations),
        encoder_config=PARAKEET_ENCODER,
    )
    model = transformers.ParakeetForTDT(config)
    tiny.fill(model, seed=0)
    model.joint.head.bias.data[:2] = -9  # or it would write control tokens
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=blank,
        pad_token_id=1,
        suppress_tokens=list(range(blank + 1, blank + 1 + len(durations))),
    )
    model.save_pretrained(folder)
    tokenizer = transformers.ParakeetTokenizer(
        tokenizer_object=pieces, pad_token="<pad>", unk_token="<unk>"
    )
    extractor = transformers.ParakeetFeatureExtractor()
    transformers.ParakeetProcessor(extractor, tokenizer).save_pretrained(folder)
    return folder


def write_w2v_bert(folder, *, head=True, **settings):
    """The published checkpoint has no head; those that people have tuned have one."""
    tokens = _tokens(tiny.WORDS)
    config = transformers.Wav2Vec2BertConfig(
        vocab_size=len(tokens) if head else None,
        hidden_size=32,
        output_hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        conv_depthwise_kernel_size=5,
        **settings,
    )
    model = (transformers.Wav2Vec2BertForCTC if head else transformers.Wav2Vec2BertModel)(config)
    tiny.fill(model, seed=0)
    model.save_pretrained(folder)
    transformers.SeamlessM4TFeatureExtractor(padding_value=1).save_pretrained(folder)
    if head:
        _write_tokenizer(folder, tokens)
    return folder


def write_mms(folder):
    """Its own weights are English, and each language has a file of weights and a vocabulary."""
    config = transformers.AutoConfig.from_pretrained(tiny.write_ctc_model(folder))
    config.update({"adapter_attn_dim": 4, "do_stable_layer_norm": True})
    for seed, language in enumerate(("deu", "eng")):
        config.vocab_size = len(_tokens(MMS_LETTERS[language]))
        model = transformers.Wav2Vec2ForCTC(config)
        tiny.fill(model, seed)
        with torch.no_grad():
            weights = {name: w.clone() for name, w in model._get_adapters().items()}
        save_file(weights, folder / f"adapter.{language}.safetensors")
    model.save_pretrained(folder)
    vocabularies = {language: _tokens(letters) for language, letters in MMS_LETTERS.items()}
    _write_tokenizer(folder, vocabularies, target_lang="eng")
    return folder


def write_moonshine(folder):
    merges = [("▁", word) for word in tiny.WORDS]
    tokens = ["<unk>", "<s>", "</s>", "▁", *tiny.WORDS, *map("".join, merges)]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    ids = {token: index for index, token in enumerate(tokens)}
    pieces = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    pieces.add_special_tokens(tokens[:3])
    transformers.PreTrainedTokenizerFast(tokenizer_object=pieces).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    sides = [f"{side}_num_" for side in ("encoder", "decoder")]
    config = transformers.MoonshineConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        intermediate_size=64,
        max_position_embeddings=tiny.MAX_TOKENS,
        pad_token_id=ids["</s>"],
        tie_word_embeddings=False,  # or a random model only repeats its start token
        **{f"{side}hidden_layers": 1 for side in sides},
        **{f"{side}attention_heads": 2 for side in sides},
    )
    model = transformers.MoonshineForConditionalGeneration(config)
    tiny.fill(model, seed=0)
    model.proj_out.weight.data[:3] = 0  # or it would write little but control tokens
    model.save_pretrained(folder)
    return folder


# By the name of the family's config.
WRITERS = {
    "parakeet_ctc": write_parakeet,
    "parakeet_tdt": write_parakeet_tdt,
    "w2v_bert": write_w2v_bert,
    "mms": write_mms,
    "moonshine": write_moonshine,
}


def _tokens(letters):
    return {token: i for i, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *letters])}


def _write_tokenizer(folder, vocabulary, **options):
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), **options).save_pretrained(folder)
