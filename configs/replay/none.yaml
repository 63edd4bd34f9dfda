# @package _global_
# Only the corpus is trained on, so the model forgets more.
replay: null
