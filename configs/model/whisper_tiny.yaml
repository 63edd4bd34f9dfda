_target_: eartune.recognizers.WhisperRecognizer
name: openai/whisper-tiny # a hub name or a folder
revision: null
task: null # transcribe, or translate if the labels are English translations of the speech
leading_space: auto # or always: even where it is a token that stock tools ban first
window: cached # or full, for all 30 s: docs/training.md
end_positions: auto # of the full window, encoded with each clip; auto measures how many it needs
tail_seconds: null # silence after each clip; default: none
bucket_seconds: 0.5
gradient_checkpointing: false
