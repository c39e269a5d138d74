"""The error for a user's environment or bonus that breaks a rule of its interface."""


class BrokenRule(ValueError):
    """The message says all that the user needs, so the command line shows no traceback."""


class Irreproducible(BrokenRule, RuntimeError):
    """An environment did not repeat itself from the same seed and actions."""
