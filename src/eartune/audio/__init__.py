"""Reading audio files as samples, and finding the pauses in them."""
