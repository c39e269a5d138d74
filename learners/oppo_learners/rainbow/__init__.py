"""Dopamine's Rainbow: C51, n-step returns and prioritised replay."""
