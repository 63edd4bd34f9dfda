defaults:
  - lora
  - _self_

use_rslora: true
alpha: 8 # divided by the root of the rank, so at rank 16 the same scale as lora
