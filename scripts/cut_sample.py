"""Cut the bundled sample from Fashion-MNIST: the first images of each class, in their published order.

    python scripts/cut_sample.py FOLDER

FOLDER holds the four published IDX files. Writes data/sample/ and data/sources/sample.yaml.
"""

import argparse
import gzip
import hashlib
import struct
from pathlib import Path

import numpy as np
import yaml

DATA_DIR = Path(__file__).resolve().parents[1] / "data"
IMAGES_PER_CLASS = {"train": 600, "t10k": 200}
HEADER = "# 8,000 images of Fashion-MNIST (Zalando SE, MIT licence). Written by scripts/cut_sample.py.\n"


def read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def packed_idx(values: np.ndarray) -> bytes:
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    return gzip.compress(header + values.tobytes(), mtime=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = []
    for part, count in IMAGES_PER_CLASS.items():
        names = f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"
        labels = read_idx(folder / names[1])
        rows = np.sort(
            np.concatenate([np.flatnonzero(labels == label)[:count] for label in np.unique(labels)])
        )
        for name in names:
            content = packed_idx(read_idx(folder / name)[rows])
            (DATA_DIR / "sample" / name).write_bytes(content)
            files.append({"name": name, "sha256": hashlib.sha256(content).hexdigest()})
    classes = yaml.safe_load((DATA_DIR / "sources/fashion-mnist.yaml").read_bytes())["classes"]
    descriptor = {"folder": "../sample", "files": files, "classes": classes}
    (DATA_DIR / "sources/sample.yaml").write_text(HEADER + yaml.safe_dump(descriptor, sort_keys=False))


if __name__ == "__main__":
    main()
