"""This package plays environments with a policy: an actor hosts groups, and each group produces segments."""
