_target_: eartune.recognizers.transducer.parakeet.ParakeetTdtRecognizer
name: nvidia/parakeet-tdt-0.6b-v3 # a hub name or a folder
revision: null
bucket_seconds: 0.5
gradient_checkpointing: false
