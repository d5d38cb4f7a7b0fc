"""The frame around every packet. docs/packet-format.md describes it byte for byte."""

import math
import struct
import zlib
from enum import IntEnum
from typing import Literal

from vitalward.errors import InputError

VERSION = 1
Reason = Literal["truncated", "corrupt", "unknown_version", "unknown_model", "oversized"]

_CHECK_BYTES = 4
_LONGEST_VARINT_BYTES = 10


class Kind(IntEnum):
    """`CS_MODEL` holds the same measurements as `CS`, and names a model to recover them with."""

    SHARED_MODEL = 0
    LOSSLESS = 1
    WAVELET = 2
    MODEL = 3
    GEMREM = 4
    CS = 5
    CS_MODEL = 6
    GENCS = 7
    SECTION = 8
    END = 9


class PacketRefusal(InputError):
    """Why a packet is not decoded. `reason` labels a metric."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def corrupt(detail: str) -> PacketRefusal:
    return PacketRefusal("corrupt", f"the packet is corrupt: {detail}")


def seal(kind: Kind, content: bytes) -> bytes:
    packet = bytes([VERSION << 4 | kind]) + varint(len(content)) + content
    return packet + zlib.crc32(packet).to_bytes(_CHECK_BYTES, "little")


def packet_size(start: bytes) -> int:
    """The length of the packet that begins with these bytes. Every version begins alike."""
    if all(byte & 0x80 for byte in start[1:]) and len(start) <= _LONGEST_VARINT_BYTES:
        raise PacketRefusal("truncated", "the packet is cut short")
    fields = Fields(start[1 : 1 + _LONGEST_VARINT_BYTES])
    return fields.varint() + 1 + fields.at + _CHECK_BYTES


def unseal(packet: bytes) -> tuple[Kind, "Fields"]:
    size = packet_size(packet[: 1 + _LONGEST_VARINT_BYTES])
    if len(packet) < size:
        raise PacketRefusal("truncated", f"the packet is cut short: {len(packet)} of {size} bytes")
    if len(packet) > size or zlib.crc32(packet[:-_CHECK_BYTES]) != checksum(packet):
        raise corrupt("its checksum does not match")
    version, kind = divmod(packet[0], 16)
    if version != VERSION or kind > max(Kind):
        raise PacketRefusal(
            "unknown_version", f"the packet is kind {kind} of version {version}: upgrade vitalward"
        )
    fields = Fields(packet[1:-_CHECK_BYTES])
    fields.varint()
    return Kind(kind), fields


def checksum(packet: bytes) -> int:
    return int.from_bytes(packet[-_CHECK_BYTES:], "little")


def varint(number: int) -> bytes:
    """Seven bits a byte from the lowest, with the top bit set on all but the last."""
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def real(number: float) -> bytes:
    """A float, exactly. Rates and gains are mostly whole numbers or one over them, and short."""
    if 0 <= number < 2**32 and number == int(number):
        return varint(4 * int(number))
    if 2**-32 < number < 1 and 1 / round(1 / number) == number:
        return varint(4 * round(1 / number) + 1)
    return varint(2) + struct.pack("<d", number)


def time(time_ns: int) -> bytes:
    """A time in the coarsest of s, ms, µs and ns that is exact."""
    unit = next(unit for unit in (3, 2, 1, 0) if time_ns % 1_000**unit == 0)
    return varint((abs(time_ns) // 1_000**unit * 2 + (time_ns < 0)) * 4 + unit)


class Fields:
    """Reads a packet's content from its start."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.at = 0

    def take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self._content):
            raise corrupt("it ends inside a field")
        return self._content[self.at - count : self.at]

    def rest(self) -> bytes:
        return self._content[self.at :]

    def varint(self) -> int:
        number = 0
        for place in range(_LONGEST_VARINT_BYTES):
            (byte,) = self.take(1)
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return number
        raise corrupt("a number has no end")

    def real(self) -> float:
        whole, form = divmod(self.varint(), 4)
        if form == 0 or (form == 1 and whole):
            return 1 / whole if form else float(whole)
        (number,) = struct.unpack("<d", self.take(8))
        if not math.isfinite(number):
            raise corrupt("a number is not finite")
        return float(number)

    def time(self) -> int:
        signed, unit = divmod(self.varint(), 4)
        time_ns: int = (signed >> 1) * 1_000**unit
        if time_ns >= 2**62:
            raise corrupt("its time is out of range")
        return -time_ns if signed & 1 else time_ns
