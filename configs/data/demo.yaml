# Synthetic air-traffic radio calls that ship with the package.
defaults:
  - corpus
  - _self_

root: ${demo_corpus:}
