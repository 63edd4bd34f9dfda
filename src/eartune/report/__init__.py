"""Comparing runs: a ranking, a table and a page. It reads run folders and needs no torch."""
