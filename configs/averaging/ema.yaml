# A running average of the trainable weights is what is validated, kept as best and scored.
_target_: eartune.training.averaging.MovingAverage
power: 1 # step t weighs about t ** power, so the memory grows with the run
