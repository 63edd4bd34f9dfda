"""Models that write one token or a blank for each frame. `base` has all that they share."""
