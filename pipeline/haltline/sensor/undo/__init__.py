"""Copies of the files that a `haltline run` session destroys or rewrites, and putting them back."""
