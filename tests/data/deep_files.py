"""Deep images of kinds that Pillow cannot write, put together by their specifications."""

import struct
import zlib


def deep_png(values):
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    colour_type = {2: 4, 3: 2, 4: 6}[values.shape[2]]
    header = values.shape[1].to_bytes(4) + len(values).to_bytes(4) + bytes([16, colour_type, 0, 0, 0])
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")


def deep_ppm(values):
    return b"P6 %d %d 65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes()


def deep_tiff(values, order="<", planar=False, deflate=False):
    height, width, channels = (values := values.reshape(*values.shape[:2], -1)).shape
    planes = values.transpose(2, 0, 1) if planar else [values]
    strips = [plane.astype(values.dtype.newbyteorder(order)).tobytes() for plane in planes]
    strips = list(map(zlib.compress, strips)) if deflate else strips
    body = b"".join(strips)
    tags = {
        256: [width],
        257: [height],
        258: [8 * values.itemsize] * channels,
        259: [8 if deflate else 1],
        262: [2 if channels == 3 else 1],
        273: [8 + sum(map(len, strips[:n])) for n in range(len(strips))],
        277: [channels],
        278: [height],
        279: list(map(len, strips)),
        284: [2 if planar else 1],
        339: ["uif".index(values.dtype.kind) + 1] * channels,
    }
    entries = b""
    for tag, numbers in tags.items():
        entries += struct.pack(
            f"{order}HHII", tag, 4, len(numbers), 8 + len(body) if numbers[1:] else numbers[0]
        )
        body += struct.pack(f"{order}{len(numbers)}I", *numbers) if numbers[1:] else b""
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
