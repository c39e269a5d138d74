"""Playing environments with a policy: the env actor, its groups, and the segments that they produce."""
