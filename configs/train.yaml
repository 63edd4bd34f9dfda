defaults:
  - _self_
  - data: demo
  - model: whisper_tiny
  - optimizer: adamw
  - adapter: lora # after optimizer, whose rate it may set
  - scheduler: constant
  - averaging: ema
  - replay: builtin
  - trainer: default
  - callbacks: default
  - logger: wandb
  - experiment: null
  - sweep: none
  - debug: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0

module:
  _target_: eartune.training.module.SpeechModule # or a subclass: docs/forking.md

objective:
  label_smoothing: 0.0
  spec_augment: 1.0 # scales the width of the masks; 0 is off

scoring:
  normalizer: default # follows the language; or english, plain, none, or {_target_: package.function, _partial_: true}
  metrics: {} # your own: +scoring.metrics.NAME={_target_:package.function,direction:max}
  monitor: auto # wer, cer, one of your metrics, or auto: wer unless words are a poor unit; chrf to translate
  max_tokens_per_word: 10 # for auto. Beyond this, or in a script without spaces, it is cer
  drift_clips: 32 # of general speech, on which the result is compared with the base model; 0 is off

resume:
  every_minutes: 5 # resume.ckpt is also written at each epoch's end and on a signal

hydra:
  job:
    name: eartune
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S}
  callbacks:
    folder_check:
      _target_: eartune.commands.train.FolderCheck
  output_subdir: null # eartune writes .hydra itself, once it holds the folder's lock
