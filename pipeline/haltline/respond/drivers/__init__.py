"""The built-in orchestrators and credential providers. `respond.targets` is their contract."""
