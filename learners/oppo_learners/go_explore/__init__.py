"""Go-Explore's archive (Ecoffet et al. 2021), which stands where other runs have a learner.

`host.py` is the engine's side of it. `oppo_actors/search/` has the actors' side.
"""
