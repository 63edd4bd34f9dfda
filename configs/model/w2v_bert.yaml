_target_: eartune.recognizers.ctc.w2v_bert.W2vBertRecognizer
name: facebook/w2v-bert-2.0 # a hub name or a folder
revision: null
vocabulary: auto # checkpoint, corpus (a new head, for a new language), or auto: its own if it has one
bucket_seconds: 0.5
gradient_checkpointing: false
