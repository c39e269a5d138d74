"""The rules that sort states into cells. `registry.py` chooses one, and each other file has one."""
