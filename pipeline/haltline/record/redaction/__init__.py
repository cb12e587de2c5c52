"""Replacing secrets with fingerprints before anything is stored."""
