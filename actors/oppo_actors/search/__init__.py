"""The actors' side of Go-Explore's search (Ecoffet et al. 2021). `oppo_learners/go_explore/` keeps the archive.

    archive --- briefing.py: the archive's index, and the cells drawn for this round ---> explorer.py
       ^                                                                                      |
       +---------------- finds.py: the visits that beat the archive --------------------------+

`cells/` sorts states into cells, `entries.py` says what is kept of each, and `paths.py` replays the way to one.
"""
