defaults:
  - whisper_tiny
  - _self_

name: openai/whisper-large-v3-turbo
