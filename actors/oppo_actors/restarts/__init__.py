"""Beginning training episodes in the states that a search has found, which the setting `restart_from` names."""
