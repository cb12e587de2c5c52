"""The tests. This file keeps the packages below it from being imported under two names."""
