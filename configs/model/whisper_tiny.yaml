_target_: eartune.recognizers.WhisperRecognizer
name: openai/whisper-tiny # a hub name or a folder
revision: null
window: fitted # fitted: the clip and a short tail; full: the stock 30 s
tail_seconds: 0.5
bucket_seconds: 0.5
gradient_checkpointing: false
