"""This folder holds Rainbow as Dopamine has it, with C51, n-step returns and prioritised replay."""
