"""Hypothesis strategies for input as people type it, and for damaged JSON."""

from hypothesis import strategies as st

from heartbeat.redis_address import SentinelOptions

NO_OPTIONS = SentinelOptions()

SECRETS = st.text(min_size=1, max_size=20)

NAMES = st.text("abz09._-é", min_size=1, max_size=6)

HOSTS = st.sampled_from(["redis", "a.b.svc", "10.0.0.1", "[::1]"])

PORTS = st.integers(1, 65535)

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def soup(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=10).map("".join)


def damaged(value):
    """The same JSON, with one part of it replaced."""
    if not (isinstance(value, dict) and value):
        return JSON
    return JSON | st.sampled_from(sorted(value)).flatmap(
        lambda key: damaged(value[key]).map(lambda part: value | {key: part})
    )


def untidy(items, separator):
    spaced = st.tuples(*(st.sampled_from([item, f" {item} ", f"{item}\r\n"]) for item in items))
    return st.builds(lambda parts, end: separator.join(parts) + end, spaced, st.sampled_from(["", separator]))
