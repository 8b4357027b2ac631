"""Runs inside the image or environment under test, on its Python (3.8 or later).

It is copied in at run time, so it imports nothing of envforge: only the standard library and what it is checking.
`runner` imports `checks`, and both import `protocol`, which is what the probe and the host say to each other.
"""
