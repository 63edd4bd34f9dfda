defaults:
  - wav2vec2
  - _self_

name: facebook/mms-1b-all
target_lang: ??? # which of its languages to start from: an ISO 639-3 code, such as mal
