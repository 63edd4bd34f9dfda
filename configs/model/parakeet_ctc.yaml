_target_: eartune.recognizers.ctc.parakeet.ParakeetRecognizer
name: nvidia/parakeet-ctc-0.6b # a hub name or a folder
revision: null
vocabulary: auto # checkpoint, corpus (a new head, for a new language), or auto: its own if it has one
add_letters: true # the head gains the letters that it lacks; false cuts them from the labels
bucket_seconds: 0.5
gradient_checkpointing: false
