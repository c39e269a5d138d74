"""Loggers copy a run's metrics to other tools: TensorBoard, and the trackers that the setting `loggers` names."""
