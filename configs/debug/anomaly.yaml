# @package _global_
# Names the operation that made a NaN. Slow.
trainer:
  detect_anomaly: true
  precision: 32-true
