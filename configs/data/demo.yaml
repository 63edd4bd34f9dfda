# Synthetic air-traffic radio calls that ship with the package.
defaults:
  - corpus
  - _self_

root: ${demo_corpus:}
# For a quick end: more steps an epoch, and none of the dear batches that keep long audio working.
batch_size: 4
joined_share: 0.0
