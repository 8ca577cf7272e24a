"""The file of durations that stand in until real ones are known."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from aggregator.ordering.durations import MAX_NAMES, MAX_SECONDS

_MAX_BYTES = 2**20
"""The largest file of seeds: room for the most names that are kept, at their longest."""
_SECONDS: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, le=MAX_SECONDS)])
_SHAPE = 'should be a JSON file of task names and seconds, like {"mail.send": 0.2}'


def read_seeds(path: Any) -> Any:
    """Read the file that --seed-durations names. Raises ValueError, with the cause."""
    if not isinstance(path, str):
        return path
    seeds: dict[str, float] = {}
    for name, value in _pairs(Path(path).expanduser()):
        try:
            seconds = _SECONDS.validate_python(value)
        except ValidationError:
            raise ValueError(f"should give {name[:80]!r} a number of seconds, 0 to {MAX_SECONDS}") from None
        if seeds.setdefault(name.strip(), seconds) != seconds:
            raise ValueError(f"gives {name[:80]!r} two durations")
    if len(seeds) > MAX_NAMES:
        raise ValueError(f"should name at most {MAX_NAMES} tasks")
    return seeds


def _pairs(path: Path) -> tuple[tuple[str, object], ...]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise ValueError("should be a file of at most 1 MiB")
        pairs = json.loads(content, object_pairs_hook=tuple)
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror}): check the path") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{_SHAPE}, but line {error.lineno} is not JSON ({error.msg})") from None
    except (UnicodeError, RecursionError):
        pairs = None
    if not isinstance(pairs, tuple):
        raise ValueError(_SHAPE)
    return pairs
