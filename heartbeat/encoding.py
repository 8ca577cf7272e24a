"""Heartbeats and findings as JSON. msgspec decodes a heartbeat several times as fast as pydantic does."""

from types import MappingProxyType
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict

from heartbeat.models import Findings, Heartbeat

T = TypeVar("T")

_ENCODER = msgspec.json.Encoder(enc_hook=dict)
_HEARTBEAT = msgspec.json.Decoder(Heartbeat)
_FINDINGS = msgspec.json.Decoder(Findings)


def encode(value: Heartbeat | Findings) -> bytes:
    """The stored form, which leaves out the fields that have their defaults."""
    return _ENCODER.encode(value)


def heartbeat_of(text: bytes | str) -> Heartbeat:
    """Parse a heartbeat, and check every value in it against its bounds. Raises ValueError."""
    return _decode(_HEARTBEAT, text)


def findings_of(text: bytes | str) -> Findings:
    """Parse a pod's findings. Raises ValueError."""
    return _decode(_FINDINGS, text)


def in_full(value: object) -> Any:
    """A record as plain JSON values, with every field."""
    if isinstance(value, msgspec.Struct | dict | MappingProxyType):
        items = asdict(value) if isinstance(value, msgspec.Struct) else value
        return {name: in_full(each) for name, each in items.items()}
    return list(map(in_full, value)) if isinstance(value, tuple) else msgspec.to_builtins(value)


def _decode(decoder: "msgspec.json.Decoder[T]", text: bytes | str) -> T:
    try:
        return decoder.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deep") from None
