"""Plain torch layers that the agents' networks and the bonuses share."""
