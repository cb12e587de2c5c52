"""Seeds for a property test that takes seconds for each."""

import pytest


def seeds(count):
    """The default tier runs the first, and the slow tier the others."""
    return [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, count))]
