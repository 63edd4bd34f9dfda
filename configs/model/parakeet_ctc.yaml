_target_: eartune.recognizers.ctc.parakeet.ParakeetRecognizer
name: nvidia/parakeet-ctc-0.6b # a hub name or a folder
revision: null
vocabulary: auto # checkpoint, corpus (a new head, for a new language), or auto: its own if it has one
bucket_seconds: 0.5
gradient_checkpointing: false
