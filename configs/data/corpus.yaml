_target_: eartune.training.datamodule.SpeechDataModule

# A folder in which to find the splits, or the splits themselves. See docs/corpora.md.
root: null
train: null
val: null
test: null
name: null # default: the folder's
language: null # default: the corpus's own, else detected
layout: null # default: detected
encoding: null # of text files that are not Unicode, such as windows-1250; default: detected
tier: null # of Praat or ELAN files: a name, a list, or a pattern such as tx@*; of subtitles: a tag
audio_root: null
columns: # default: found by their usual names
  { id: null, audio: null, text: null, speaker: null, language: null, duration: null, start: null, end: null, channel: null, split: null }
first_channel: null # 0 or 1, if a channel column leaves open how it counts
literal_text: false # true: all of a transcript is words, even what looks like times, markup or marks
exclude: null # a file of clips' ids to leave out, one on each line
allow_commands: false
drop_tags: true # leave [noise] and <unk> out of labels and scores
restyle: auto # labels take the base model's capitals and punctuation: true, false, or auto: if they have none
blank_is_silence: false # true: a blank transcript is right even beside loud audio
max_bad_share: 0.1 # of the training clips, which are skipped if they are unusable
skip_unusable: false # true: leave out validation and test clips that can't be scored, and say so
trust_splits: false # true: drop and refuse no clip, even a test clip in training; to overfit on purpose
hold_out_seed: 0 # picks validation speakers when the corpus has no validation split

# A part of the corpus, for a study: docs/study.md
folds: null # all its clips in so many folds, by speaker: a number, speakers (one each), or auto (up to 5)
fold: null # the one to test on, from 0; a sweep runs each
max_hours: null # train on only so much

# More corpora: +data.extra.<name>.root=... and +data.extra.<name>.weight=...
weight: 1.0
extra: {}
monitor: null # whose validation set steers training; default: this corpus's

batch_size: 8 # clips per device
batch_seconds: null # if set, batches hold this much audio instead
eval_batch_size: 16
num_workers: auto # processes that decode audio: up to 4 for each GPU, none on a CPU
cache_megabytes: 256 # of decoded training audio, 230 an hour; unused with workers
speeds: [0.9, 1.0, 1.1] # each batch is played at one of these

# Training for speech from outside the studio: docs/noise.md
noise: null # a folder of sounds to mix in
noise_share: 0.8 # of the clips
snr_db: [-5, 15] # the range of the ratio of speech to noise
rooms: null # a folder of impulse responses
rooms_share: 0.25
telephone_share: 0.0 # of the clips go down a simulated phone line

# Shares of the batches that keep Whisper's timestamps and long audio working: docs/reference/training.md
timed_share: 0.0
joined_share: 0.0

silence_share: 0.25 # of the batches gain a clip in which nobody speaks: docs/keeping.md
silence_noise: 0.9 # the share of those clips that are made-up noises
