_target_: eartune.recognizers.ctc.w2v_bert.W2vBertRecognizer
name: facebook/w2v-bert-2.0 # a hub name or a folder
revision: null
vocabulary: auto # checkpoint, corpus (a new head, for a new language), or auto: its own if it has one
add_letters: true # the head gains the letters that it lacks; false cuts them from the labels
bucket_seconds: 0.5
gradient_checkpointing: false
