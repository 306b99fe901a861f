"""Runs a token-classification model in Hugging Face's format on ONNX Runtime.

Only JSON, vocabularies, safetensors and ONNX graphs are read. None of them can hold code.
"""

import os

# ONNX Runtime reports to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
