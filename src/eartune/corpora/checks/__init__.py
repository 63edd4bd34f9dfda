"""What may be wrong with a split. Each check records its verdicts in a `DraftSplit`."""
