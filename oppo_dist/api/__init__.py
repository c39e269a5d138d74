"""Everything that users import. `oppo_dist/__init__.py` lists the public names."""
