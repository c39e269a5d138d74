"""This package finds out and shows how far a run or a study has come. It loads neither torch nor Ray."""
