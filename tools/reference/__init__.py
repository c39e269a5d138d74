"""Generates the manual's reference of settings and of public classes from the code. `make docs` runs it.

The pages are committed, so that they can be read without building the site. A test fails when one is stale.
"""
