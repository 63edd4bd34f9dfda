defaults:
  - wer_early_stop
  - adaptive_schedule
  - adapter_checkpoint
