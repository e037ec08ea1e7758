import os

# onnxruntime reads this once, as it loads, and other libraries may load it before Halftone needs it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
