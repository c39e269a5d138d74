import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The tests import onnxruntime before the product can turn this off.
