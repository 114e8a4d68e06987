"""Each result carries a checksum of its content, so that a user's correction is never replaced."""

import zlib

import numpy as np

CHECKSUM_KEY = "oncoseg_checksum"


def checksum(content: np.ndarray | bytes) -> str:
    buffer = content if isinstance(content, bytes) else np.ascontiguousarray(content).data
    return f"crc32 {zlib.crc32(buffer):08x}"
