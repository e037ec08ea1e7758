"""Starting onnxruntime, quietly and with its telemetry off."""

from typing import Any

from halftone.core.machine import threads


def start_session(content: bytes) -> Any:
    import onnxruntime

    # The package sets ORT_DISABLE_TELEMETRY. This is for Windows, and for callers that loaded it earlier.
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
