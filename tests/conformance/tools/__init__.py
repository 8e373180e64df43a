"""Measurements and checks that are run by hand or on other machines: `python -m tools.NAME`."""
