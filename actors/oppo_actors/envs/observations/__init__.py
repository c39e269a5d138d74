"""Turning the observations of any Gymnasium space into frames, by the rules of `docs/guides/own-environment.md`.

`leaves.py` splits a space into vectors and pictures, `operations.py` and `sentences.py` have the single steps, and
`preprocessor.py` chains the steps as the setting `pictures` asks.
"""
