"""`oppo-dist export` writes a trained policy as an ONNX file."""
