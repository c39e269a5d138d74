"""The agents' networks and the bonuses are built from these plain torch layers."""
