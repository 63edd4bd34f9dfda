defaults:
  - whisper_tiny
  - _self_

name: openai/whisper-base
