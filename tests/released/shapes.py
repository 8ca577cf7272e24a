"""Documents as sets of plain statements, so that what is gone is one set less another."""

import json

from prometheus_client.parser import text_string_to_metric_families

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "object"}


def nodes(value, path="", *, indexed=False):
    """Each path, with what is there."""
    yield path, value
    if isinstance(value, dict):
        for key, each in value.items():
            yield from nodes(each, f"{path}.{key}", indexed=indexed)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from nodes(each, f"{path}[{index if indexed else ''}]", indexed=indexed)


def fields(document):
    """Each path, and its type wherever it is not null."""
    found = list(nodes(document))
    types = {f"{path}: {_TYPES[type(value)]}" for path, value in found if value is not None}
    return {path for path, _ in found} | types


def values(document):
    """Each path with its value. An object may gain fields, but a list keeps its length."""
    return {
        f"{path} has {len(value)}" if isinstance(value, list) else f"{path} = {json.dumps(_plain(value))}"
        for path, value in nodes(document, indexed=True)
        if not isinstance(value, dict)
    }


def series(exposition):
    """Each metric with its type, and each of its labels with the values that it has."""
    found = set()
    for family in text_string_to_metric_families(exposition):
        found.add(f"{family.name}: {family.type}")
        for sample in family.samples:
            found.add(sample.name)
            found.update(f"{sample.name}{{{label}={value}}}" for label, value in sample.labels.items())
    return found


def gone(released, new):
    return sorted(set(released) - set(new))


def _plain(value):
    return float(value) if type(value) is int else value
