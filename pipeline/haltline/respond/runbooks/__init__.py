"""Runbooks and the state machine that walks them. Nothing here has a clock or does I/O."""
