"""From utterances to batches of audio: labels, length buckets, mixing and augmentation."""
