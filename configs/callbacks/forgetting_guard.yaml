# callbacks=[default,forgetting_guard] callbacks.forgetting_guard.root=GENERAL_SPEECH
forgetting_guard:
  _target_: eartune.callbacks.ForgettingGuard
  root: ???
  max_loss: 0.03 # how far the error rate on it may rise above the base model's
  action: refuse # an adapter past that: refuse it as best; stop training too; or only warn
  max_clips: 100 # they are decoded at each validation
  language: null # default: the corpus's own, else detected
