"""Loading CIFAR's pickles without running them: every name they may call is a stand-in defined here."""

import pickle
from typing import IO, Any

from halftone.core.errors import HalftoneError


class _Dtype:
    def __init__(self, code: str | bytes, *flags: object) -> None:
        self.is_uint8 = code in ("u1", b"u1")

    def __setstate__(self, state: object) -> None:
        """Byte order and fields mean nothing for uint8."""


class PickledArray:
    """The bytes of a NumPy array, where it is uint8 in row order."""

    content: bytes | None = None

    def __init__(self, *placeholders: object) -> None:
        """NumPy pickles an empty array first, and then its state."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, dtype, column_order, content = state
        if dtype.is_uint8 and not column_order and isinstance(content, bytes | bytearray):
            self.content = bytes(content)


def _from_buffer(content: bytes, dtype: _Dtype, shape: object, order: str) -> PickledArray:
    array = PickledArray()
    array.__setstate__((dtype, order != "C", content))
    return array


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): PickledArray,
    ("numpy.core.multiarray", "_reconstruct"): PickledArray,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    # How Python 3 writes bytes in protocol 2.
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin-1"),
}


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get((module.replace("._core", ".core"), name)):
            return stand_in
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def load_inert(stream: IO[bytes], name: str) -> dict[str, Any]:
    try:
        content = _InertUnpickler(stream, encoding="bytes").load()
        return {as_text(key): value for key, value in content.items()}
    except Exception as error:  # A damaged pickle can raise anything.
        raise HalftoneError(f"{name} is no CIFAR batch: {error}") from None


def as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
