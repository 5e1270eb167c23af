"""The 64-bit hashes that TensorFlow's results depend on, on Python integers."""

from __future__ import annotations

import struct

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR = 0xC6A4A7935BD1E995
DEFAULT_SEED = 0xDECAFCAFFE


def _rotate(x: int, bits: int) -> int:
    """Rotates right."""
    x &= _MASK
    return (x >> bits | x << 64 - bits) & _MASK


def _mix(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _pair(u: int, v: int, factor: int) -> int:
    return _mix((v ^ _mix((u ^ v) * factor)) * factor) * factor & _MASK


def _words(data: bytes, count: int, start: int = 0) -> tuple[int, ...]:
    return struct.unpack_from(f"<{count}Q", data, start)


def fingerprint64(data: bytes) -> int:
    """FarmHash's Fingerprint64."""
    size = len(data)
    factor = _K2 + 2 * size
    if size < 4:
        if not size:
            return _K2
        return _mix((data[0] + (data[size >> 1] << 8)) * _K2 ^ (size + (data[-1] << 2)) * _K0) * _K2 & _MASK
    if size < 8:
        return _pair(size + (int.from_bytes(data[:4], "little") << 3), int.from_bytes(data[-4:], "little"), factor)
    if size <= 16:
        a, b = int.from_bytes(data[:8], "little") + _K2, int.from_bytes(data[-8:], "little")
        return _pair(_rotate(b, 37) * factor + a, (_rotate(a, 25) + b) * factor, factor)
    if size > 64:
        return _long_fingerprint(data)
    (a, b), (d, c) = _words(data, 2), _words(data, 2, size - 16)
    a, c = a * (_K1 if size <= 32 else _K2), c * factor
    y = _rotate(a + b, 43) + _rotate(c, 30) + d * _K2
    z = _pair(y, a + _rotate(b + _K2, 18) + c, factor)
    if size <= 32:
        return z
    (e, f), (g, h) = _words(data, 2, 16), _words(data, 2, size - 32)
    e, g, h = e * factor, (y + g) * factor, (z + h) * factor
    return _pair(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


def _absorb(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    first = a + words[0]
    total = first + words[1] + words[2]
    return (total + words[3]) & _MASK, (_rotate(b + first + words[3], 21) + _rotate(total, 44) + first) & _MASK


def _long_fingerprint(data: bytes) -> int:
    size = len(data)
    x, y = 81 * _K2 + _words(data, 1)[0], 81 * _K1 + 113
    z = _mix(y * _K2 + 113) * _K2
    v = w = (0, 0)
    factor, weight = _K1, 1
    for start in [*range(0, (size - 1) // 64 * 64, 64), None]:
        if start is None:  # The last 64 bytes, which may overlap the block before.
            start, factor, weight = size - 64, _K1 + ((z & 255) << 1), 9
            w = (w[0] + ((size - 1) & 63), w[1])
            v = (v[0] + w[0], v[1])
            w = (w[0] + v[0], w[1])
        words = _words(data, 8, start)
        x = _rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * factor
        v, w = _absorb(words[:4], v[1] * factor, x + w[0]), _absorb(words[4:], z + w[1], y + words[2])
        x, z = z, x
    return _pair(_pair(v[0], w[0], factor) + _mix(y) * _K0 + z, _pair(v[1], w[1], factor) + x, factor)


def concatenate_fingerprints(first: int, second: int) -> int:
    """One fingerprint for an ordered pair of them."""
    return _mix(_mix((first ^ _MURMUR ^ _mix(second * _MURMUR) * _MURMUR) * _MURMUR) * _MURMUR)


def murmur64(data: bytes, seed: int = DEFAULT_SEED) -> int:
    """MurmurHash64A."""
    state, whole = seed ^ len(data) * _MURMUR, len(data) // 8
    for word in _words(data, whole):
        state = (state ^ _mix(word * _MURMUR) * _MURMUR) * _MURMUR & _MASK
    if tail := data[8 * whole :]:
        state = (state ^ int.from_bytes(tail, "little")) * _MURMUR
    return _mix(_mix(state) * _MURMUR)


def siphash(data: bytes, key: tuple[int, ...]) -> int:
    """SipHash-2-4, with a key of two 64-bit words."""
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    a, b, c, d = ((constant ^ half) & _MASK for constant, half in zip(constants, key * 2))
    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) & 255])
    for word in (*_words(padded, len(padded) // 8), None):
        c, d = (c ^ 255, d) if word is None else (c, d ^ word)
        for _ in range(4 if word is None else 2):
            a, c = a + b & _MASK, c + d & _MASK
            a, b, d = _rotate(a, 32), _rotate(b, 51) ^ a, _rotate(d, 48) ^ c
            c, a = c + b & _MASK, a + d & _MASK
            c, b, d = _rotate(c, 32), _rotate(b, 47) ^ c, _rotate(d, 43) ^ a
        a ^= word or 0
    return a ^ b ^ c ^ d
