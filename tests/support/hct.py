"""HCT in numpy, sharing nothing with quantd: a decoder, and builders of files right or wrong."""

import math
import struct
from pathlib import Path

import lz4.block
import numpy as np
import scipy.fft
import xxhash
import zstandard

from support.models import BF16

ALL = 0xFFFFFFFF


def unzstd(data: bytes) -> bytes:
    """One frame, as the strictest readers take it."""
    stream = zstandard.ZstdDecompressor().decompressobj()
    expanded = stream.decompress(data)
    assert stream.eof and not stream.unused_data
    return expanded


def decode_blocks(data: bytes) -> np.ndarray:
    version, zstd, dtype, flags, size, _, block, count, rank = struct.unpack_from(
        "<IBBHQQIIB", data, 4
    )
    shape = list(struct.unpack_from(f"<{rank}Q", data, 37))
    if version == 2 and rank == 3:
        shape[2] &= 0xFFFFFF
    index, entry = 72 if flags & 4 else 64, 16 if version == 2 else 8
    pieces = []
    for i in range(count):
        offset, length = struct.unpack_from("<II", data, index + i * entry)
        stored = data[index + count * entry + offset :][:length]
        pieces.append(unzstd(stored) if zstd else lz4.block.decompress(stored, block + 32))
    payload, n = b"".join(pieces), math.prod(shape)
    assert len(payload) == size
    if dtype < 3 or (dtype == 3 and size == n):
        kind = ["<f4", "<f2", BF16, "i1"][dtype]
        return np.frombuffer(payload, kind).astype(np.float32).reshape(shape)
    codes_at = size - (n if dtype == 3 else -(-n // 2))
    group = next(g for g in (128, 32) if 2 * -(-n // g) == codes_at)
    scales = np.repeat(np.frombuffer(payload[:codes_at], "<f2").astype(np.float32), group)[:n]
    codes = np.frombuffer(payload[codes_at:], "i1")
    if dtype == 4:
        codes = np.stack([codes & 15, codes >> 4 & 15], axis=1).ravel() - 8
        assert n % 2 == 0 or codes[-1] == -8
    return (codes[:n] * scales).reshape(shape)


def fragments_of(data: bytes) -> list[bytes]:
    assert xxhash.xxh3_64_intdigest(data[:88]) == struct.unpack_from("<Q", data, 88)[0]
    count, found = struct.unpack_from("<H", data, 12)[0] or 1, {}
    for i in range(count):
        number, flags, offset, size, _, checksum = struct.unpack_from("<HHIIIQ", data, 96 + 24 * i)
        stored = data[96 + 24 * count + offset :][:size]
        assert xxhash.xxh3_64_intdigest(stored) == checksum
        found[number] = unzstd(stored) if flags & 1 else stored
    return [found[number] for number in range(count)]


def retained(fragments: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The matrix of coefficients, and which of them are marked."""
    magic, width, height, kept, first, later = struct.unpack_from("<4s5I", fragments[0])
    kind, n = "<f2" if magic == b"3TCH" else "<f4", width * height
    bitmap = np.frombuffer(fragments[0], np.uint8, -(-n // 8), 24)
    values = np.zeros(kept)
    values[:first] = np.frombuffer(fragments[0][24 + bitmap.size :], kind)
    for k, fragment in enumerate(fragments[1:]):
        part = np.frombuffer(fragment[8:], kind)
        assert struct.unpack_from("<HHI", fragment) == (k + 1, len(fragments), part.size)
        values[first + k * later :][: part.size] = part
    marked = np.unpackbits(bitmap, bitorder="little")[:n].astype(bool)
    coefficients = np.zeros(n)
    coefficients[marked] = values
    return coefficients.reshape(height, width), marked.reshape(height, width)


def spectrum(fragments: list[bytes], rows: int, columns: int) -> np.ndarray:
    magic, flat = fragments[0][:4], np.zeros(rows * columns)
    if magic in (b"3TCH", b"2TCH"):
        return retained(fragments)[0]
    if magic == b"SV03":
        for k, fragment in enumerate(fragments):
            flat[k :: len(fragments)] = np.frombuffer(fragment[20:], "<f4")
    elif magic == b"SV02":
        total, stride = struct.unpack_from("<II", fragments[0], 4)
        order = np.frombuffer(fragments[0], "<u4", total, 12)
        for k, fragment in enumerate(fragments):
            flat[order[k::stride]] = np.frombuffer(fragment[12 if k else 12 + 4 * total :], "<f4")
    else:
        pairs = [pair for f in fragments for pair in struct.iter_unpack("<If", f[8:])]
        for position, value in reversed(pairs):
            flat[position : position + 1] = value
    return flat.reshape(rows, columns)


def summed(fragments: list[bytes], rows: int, columns: int) -> np.ndarray:
    total = np.zeros((rows, columns), np.float32)
    for fragment in fragments:
        *shape, count = struct.unpack_from("<III", fragment)
        assert shape == [rows, columns]
        floats = np.frombuffer(fragment[12:], "<f4")
        if count == ALL:
            total += floats.reshape(rows, columns)
            continue
        for one in floats.reshape(count, 1 + rows + columns):
            total += np.outer(one[0] * one[1 : 1 + rows], one[1 + rows :])
    return total


def projected(fragments: list[bytes], n: int) -> np.ndarray:
    total, weight = np.zeros(n), np.zeros(n)
    for fragment in fragments:
        count, state = struct.unpack_from("<IQ", fragment)
        state, steps = (state + 1) % 2**64, []
        for _ in range(2 * count * n):
            state ^= (state << 13) % 2**64
            state ^= state >> 7
            state ^= (state << 17) % 2**64
            steps.append(state >> 40)
        a, b = np.reshape(steps, (count, n, 2)).transpose(2, 0, 1) / 2**24
        draws = np.sqrt(-2 * np.log(np.maximum(a, 1e-10)) / count) * np.cos(2 * np.pi * b)
        total += np.frombuffer(fragment[12:], "<f4") @ draws
        weight += (draws**2).sum(axis=0)
    return total / weight


def inverse(coefficients: np.ndarray) -> np.ndarray:
    return scipy.fft.idctn(coefficients, norm="ortho")


def decode(path: Path) -> np.ndarray:
    data = path.read_bytes()
    if data[:4] == b"HCTN":
        return decode_blocks(data)
    if data[:4] == b"3TCH":
        if (frame := data.find(b"\x28\xb5\x2f\xfd", 20, 25)) > 0:
            rest = unzstd(data[frame:])
            data = rest if rest[:4] == b"3TCH" else data[:20] + bytes(4) + rest
        return inverse(retained([data])[0])
    if data[:4] != b"HTNS":
        stream, fragments = unzstd(data[8 + int.from_bytes(data[:8], "little") :])[2:], []
        while stream:
            end = 16 + int.from_bytes(stream[12:16], "little")
            fragments.append(stream[16:end])
            stream = stream[end:]
        return inverse(retained(fragments)[0])
    shape = struct.unpack_from(f"<{data[33]}Q", data, 34)
    rows, columns = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (1, math.prod(shape))
    fragments = fragments_of(data)
    if data[8] == 0:
        return inverse(spectrum(fragments, rows, columns)).reshape(shape)
    if data[8] == 1:
        return projected(fragments, rows * columns).reshape(shape)
    return summed(fragments, rows, columns).reshape(shape)


def htns(
    shape: tuple, encoding: int, fragments: list[bytes], zstd: bool = False, flags: int = 3
) -> bytes:
    head = struct.pack(
        "<4sIBBHHHQQBB", b"HTNS", 1, encoding, 1, flags, len(fragments), 1, 0, 42, 0, len(shape)
    )
    head += struct.pack(f"<{len(shape)}Q", *shape).ljust(54, b"\0")
    index, data = b"", b""
    for number, fragment in enumerate(fragments):
        stored = zstandard.compress(fragment) if zstd else fragment
        sizes = len(data), len(stored), len(stored)
        index += struct.pack("<HHIIIQ", number, zstd, *sizes, xxhash.xxh3_64_intdigest(stored))
        data += stored
    return head + struct.pack("<Q", xxhash.xxh3_64_intdigest(head)) + index + data


def passthrough(values: np.ndarray) -> bytes:
    rows = values.shape[0] if values.ndim > 1 else 1
    return struct.pack("<III", rows, values.size // rows, ALL) + values.astype("<f4").tobytes()


def lossless(values: np.ndarray, **options: object) -> bytes:
    return htns(values.shape, 2, [passthrough(values)], **options)


def retention(values: np.ndarray, count: int = 3, kind: str = "<f2") -> list[bytes]:
    """Fragments that keep the coefficients above the median."""
    flat = scipy.fft.dctn(values.astype(np.float64), norm="ortho").ravel()
    marked = np.abs(flat) > np.median(np.abs(flat))
    kept = flat[marked].astype(kind)
    share = -(-kept.size // count)
    magic = b"3TCH" if kind == "<f2" else b"2TCH"
    head = struct.pack("<4s5I", magic, *values.shape[::-1], kept.size, share, share)
    parts = [kept[k * share :][:share] for k in range(count)]
    return [head + np.packbits(marked, bitorder="little").tobytes() + parts[0].tobytes()] + [
        struct.pack("<HHI", k, count, parts[k].size) + parts[k].tobytes() for k in range(1, count)
    ]


def bundled(fragments: list[bytes]) -> bytes:
    body = b"".join(
        struct.pack("<HHQI", k, 0, xxhash.xxh3_64_intdigest(f), len(f)) + f
        for k, f in enumerate(fragments)
    )
    return zstandard.compress(struct.pack("<H", len(fragments)) + body)


def hctn(shape: tuple, dtype: int, payload: bytes, block: int = 16384, zstd: bool = False) -> bytes:
    pack = zstandard.compress if zstd else lambda b: lz4.block.compress(b, store_size=False)
    blocks = [pack(payload[at : at + block]) for at in range(0, len(payload), block)]
    offsets = np.cumsum([0] + [len(b) for b in blocks])
    sizes = len(payload), offsets[-1], block, len(blocks)
    head = struct.pack(
        f"<4sIBBHQQIIB{len(shape)}Q", b"HCTN", 1, zstd, dtype, 0, *sizes, len(shape), *shape
    )
    index = b"".join(struct.pack("<II", at, len(b)) for at, b in zip(offsets, blocks, strict=False))
    return head.ljust(64, b"\0") + index + b"".join(blocks)
