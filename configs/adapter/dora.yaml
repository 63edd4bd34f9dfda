defaults:
  - lora
  - _self_

use_dora: true
