# General speech joins the steps, and on it the model is held to its base model: docs/keeping.md
_target_: eartune.training.replay.Replay
root: null # any folder of audio; default: the synthetic speech that ships with eartune
share: 0.125 # replayed clips for each training clip
weight: 8.0 # how many training clips a replayed one counts as
max_clips: 200 # different ones, which the base model decodes before the first step
