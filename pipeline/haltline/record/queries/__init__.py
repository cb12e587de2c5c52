"""The questions that analysts ask of the store."""
