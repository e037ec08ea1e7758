"""An exported file, run by onnxruntime alone."""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.core.machine import require_extra, threads
from halftone.data.images.framing import Preprocessing, framed
from halftone.inference.predict import Classifier
from halftone.inference.promises import Promise
from halftone.models.held_out import HeldOutAnswers
from halftone.models.ood_index import OodThresholds

FORMAT_VERSION = 3
BATCH_SIZE = 16


def start_session(content: bytes, most_threads: int | None = None) -> Any:
    import onnxruntime

    # The package sets ORT_DISABLE_TELEMETRY. This is for Windows, and for callers that loaded it earlier.
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = most_threads or threads()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxModel(Classifier):
    def __init__(self, content: bytes, source: str) -> None:
        try:
            self._session = start_session(content)
            metadata = self._session.get_modelmeta().custom_metadata_map
            # A plain export of release 0.2 computes the distance, but does not list it as an output.
            if "ood_thresholds" in metadata and len(self._session.get_outputs()) == 2:
                import onnx

                (model := onnx.load_from_string(content)).graph.output.add(name="distance")
                self._session = start_session(model.SerializeToString())
        except Exception as error:  # protobuf and onnxruntime raise many kinds
            reason = str(error).strip().partition("\n")[0]
            raise HalftoneError(f"{source} is damaged, or is no ONNX file ({reason})") from None
        try:
            version = int(metadata.get("format_version", 1))
            self.classes = json.loads(metadata["classes"])
            self.thresholds = json.loads(metadata.get("thresholds", "null"))
            # The graph normalises.
            self._view = Preprocessing(
                **{"mean": (0, 0, 0), "std": (1, 1, 1)} | json.loads(metadata["preprocessing"])
            )
            self.promise = Promise.model_validate_json(metadata["accept"]) if "accept" in metadata else None
        except (KeyError, ValueError, TypeError):
            raise HalftoneError(
                f"{source} does not name its classes and preprocessing, so `halftone export` did not write it"
            ) from None
        if version > FORMAT_VERSION:
            raise HalftoneError(
                f"{source} has format version {version}, but this Halftone reads {FORMAT_VERSION}: upgrade it"
            )
        self.value_range = self._view.value_range
        usual = metadata.get("ood_thresholds")
        self.ood_thresholds = OodThresholds.parse(usual, source) if usual else None
        held_out = metadata.get("held_out")
        self.held_out = HeldOutAnswers.parse(held_out, source) if held_out else None
        self.from_scratch, self._any_size = (
            metadata.get(key) == "true" for key in ("from_scratch", "any_size")
        )
        # int8 takes its scales from the whole batch, and an answer must not depend on the other images.
        self.batch_size = 1 if self._any_size or metadata.get("int8") == "true" else BATCH_SIZE

    @classmethod
    def load(cls, path: Path, device: str = "auto") -> Self:
        require_extra("onnx", "an ONNX file", "onnx", "onnxruntime")
        if device not in ("auto", "cpu"):
            raise HalftoneError(f"device {device}: an ONNX file runs on the CPU here; give the model folder")
        if not path.is_file():
            raise HalftoneError(f"{path} not found")
        return cls(path.read_bytes(), str(path))

    def framed(self, pixels: np.ndarray) -> np.ndarray:
        return pixels if self._any_size else framed(pixels, self._view)

    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if self.ood_thresholds is None:
            return self._session.run(["logits"], {"pixels": pixels})[0], None
        return tuple(self._session.run(["logits", "distance"], {"pixels": pixels}))
