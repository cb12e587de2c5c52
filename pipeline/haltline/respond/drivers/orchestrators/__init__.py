"""Whatever runs sandboxes, one file for each."""
