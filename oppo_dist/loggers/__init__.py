"""Loggers copy a run's metrics to other tools, such as TensorBoard."""
