_target_: eartune.recognizers.CtcRecognizer
name: facebook/wav2vec2-base-960h # or HuBERT, WavLM, data2vec, XLS-R: a hub name or a folder
revision: null
vocabulary: auto # checkpoint, corpus (a new head, for a new language), or auto: its own if it has one
target_lang: null # for MMS: see mms.yaml
add_letters: true # the head gains the letters that it lacks; false cuts them from the labels
bucket_seconds: 0.5
gradient_checkpointing: false
