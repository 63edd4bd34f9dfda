"""Transducers, in which a joint network weighs each frame against the tokens written so far."""
