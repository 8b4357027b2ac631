"""Starts the checks, keeps them apart and tells their results. It knows no check by name."""
