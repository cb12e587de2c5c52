"""Whatever issues credentials, one file for each."""
