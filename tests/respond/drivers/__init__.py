"""A package, so that pytest ends its fixtures of package scope after its last test, and not after the whole run."""
