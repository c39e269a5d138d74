"""Upgrades of what earlier releases stored. They are applied on reading, so no other code knows an older format."""
