"""Small files and profiles made byte by byte, and a viewer that shares no code with the package."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageCms

from tests.support import faces

GREY = np.round(faces()[0][0] * 255).astype(np.uint8)
RGB = np.dstack([GREY, GREY // 2 + 60, 255 - GREY])
LUMA = np.array([0.299, 0.587, 0.114])
# The columns are red, green and blue in XYZ, under the D50 light that profiles use.
SRGB_TO_XYZ = np.array(
    [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]]
)
P3_TO_XYZ = np.array(
    [[0.51512, 0.29198, 0.15710], [0.24120, 0.69225, 0.06657], [-0.00105, 0.04189, 0.78407]]
)


def to_light(values):
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def to_srgb(light):
    return np.interp(light, to_light(grid := np.linspace(0, 1, 4096)), grid)


def p3_light(rgb):
    return to_light(rgb / 255) @ np.linalg.solve(P3_TO_XYZ, SRGB_TO_XYZ).T


def rounded(values, white=255):
    return np.round(values * white).astype(np.min_scalar_type(white))


def write_png(path, planes, depth=8, **chunks):
    planes = np.atleast_3d(planes)
    height, width, count = planes.shape
    bits = planes.reshape(height, -1, 1).astype(int) >> np.arange(depth)[::-1] & 1
    rows = np.pad(np.packbits(bits.reshape(height, -1), axis=1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, depth, (0, 4, 2, 6)[count - 1], 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n"
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows.tobytes()), "IEND": b""}
    for kind, body in chunks.items():
        named = kind.encode() + body
        data += len(body).to_bytes(4) + named + zlib.crc32(named).to_bytes(4)
    path.write_bytes(data)
    return path


def _fixed(numbers):
    return np.round(np.ravel(numbers) * 65536).astype(">i4").tobytes()


def _profile(kind, space, tags):
    white = _fixed([0.9642, 1, 0.8249])
    tags = {"wtpt": b"XYZ \0\0\0\0" + white, **tags}
    table, body, start = len(tags).to_bytes(4), b"", 132 + 12 * len(tags)
    for name, tag in tags.items():
        table += name.encode() + struct.pack(">II", start + len(body), len(tag))
        body += tag + bytes(-len(tag) % 4)
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x12s48x",
        *(start + len(body), 0x2100000, kind, space, b"XYZ ", b"acsp", white),
    )
    return header + table + body


def _power_curve(gamma):
    return b"curv" + struct.pack(">4xIH", 1, round(gamma * 256))


def grey_profile(gamma):
    return _profile(b"mntr", b"GRAY", {"kTRC": _power_curve(gamma)})


def p3_profile(gamma):
    corners = zip("rgb", P3_TO_XYZ.T, strict=True)
    tags = {f"{name}XYZ": b"XYZ \0\0\0\0" + _fixed(corner) for name, corner in corners}
    return _profile(b"mntr", b"RGB ", tags | {f"{n}TRC": _power_curve(gamma) for n in "rgb"})


def table_profile(space, light):
    """Return a one-way profile; `light` gives linear sRGB at each corner of the device's cube."""
    count = 4 if space == b"CMYK" else 3
    corners = light(np.array(list(np.ndindex(*[2] * count)), float)) @ SRGB_TO_XYZ.T
    ramp = struct.pack(">HH", 0, 65535)
    table = b"mft2" + struct.pack(">4xBBBx", count, 3, 2) + _fixed(np.eye(3)) + b"\0\2\0\2"
    table += ramp * count + np.round(corners * 32768).astype(">u2").tobytes() + ramp * 3
    return _profile(b"scnr", space, {"A2B0": table})


def viewed(path, background=255):
    """Return the sRGB levels that a colour-managed viewer shows for a PNG of ours."""
    with Image.open(path) as image:
        profile = image.info.get("icc_profile")
        if image.mode == "I;16":
            return np.dstack([np.asarray(image) / 257] * 3)
        colour, alpha = image.convert("RGB"), np.asarray(image.convert("RGBA"))[..., 3:] / 255
    if profile:
        colour = ImageCms.profileToProfile(
            colour, io.BytesIO(profile), ImageCms.createProfile("sRGB")
        )
    return np.asarray(colour) * alpha + background * (1 - alpha)
