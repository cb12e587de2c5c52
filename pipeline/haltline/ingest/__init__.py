"""From a sensor's bytes to a validated and redacted entry, for the API and for `scan` alike."""
