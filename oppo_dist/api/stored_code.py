from oppo_dist.store.stored_code import open_environments

__all__ = ["open_environments"]
