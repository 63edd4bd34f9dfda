# Synthetic air-traffic radio calls that ship with the package.
defaults:
  - corpus
  - _self_

root: ${demo_corpus:}
batch_size: 4 # more steps an epoch, for a quick end
