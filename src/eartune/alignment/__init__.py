"""Matching a typed transcript to the words that a model heard. No part of it needs torch."""
