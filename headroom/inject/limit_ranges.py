"""Fits the sidecar's resources to a namespace's LimitRanges, which would otherwise refuse its whole pod."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from math import ceil
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from headroom.inject.documents import Manifest
from headroom.inject.resources import DEFAULTS, amount
from headroom.inject.workloads import Many, PodSpec, Section, value_at
from heartbeat.errors import UsageError

_UNITS = {"cpu": ("m", Decimal("0.001")), "memory": ("", Decimal(1))}
"""The suffix and the size of the unit in which a changed amount is written."""
_UNLIMITED = Decimal("Infinity")


class Limit(BaseModel):
    """An item of a LimitRange."""

    type: str = ""
    min: Section[dict[str, Any]] = {}
    max: Section[dict[str, Any]] = {}
    default: Section[dict[str, Any]] = {}
    ratio: Section[dict[str, Any]] = Field({}, alias="maxLimitRequestRatio")


def limits_in(manifests: Iterable[Manifest], namespace: str | None) -> list[Limit]:
    """The items of those LimitRanges among these manifests that may be in this namespace."""
    ranges = (each for each in manifests if each.get("kind") == "LimitRange")
    specs = (
        each.get("spec")
        for each in ranges
        if not namespace or each["metadata"].get("namespace") in (None, namespace)
    )
    try:
        return [
            one
            for each in specs
            if isinstance(each, dict)
            for one in TypeAdapter(Many[Limit]).validate_python(each.get("limits"))
        ]
    except ValidationError:
        raise UsageError("a LimitRange is not valid: its limits have the wrong type") from None


def fitted(resources: Mapping[str, Any], pod: PodSpec, limits: Sequence[Limit]) -> dict[str, Any]:
    """The nearest resources that the limits admit. Raises UsageError if there are none."""
    found = {part: dict(resources.get(part, ())) for part in ("requests", "limits")}
    for name, (suffix, unit) in _UNITS.items():
        usual = amount(found["requests"].get(name)), amount(found["limits"].get(name))
        own = _fit(
            name, *usual, [each for each in limits if each.type == "Container"], _budget(pod, "limits", name)
        )
        _check_pod(name, own, pod, [each for each in limits if each.type == "Pod"])
        for part, before, now in zip(found, usual, own, strict=True):
            if now and now != before:
                found[part][name] = f"{ceil(now / unit)}{suffix}"
    return {part: values for part, values in found.items() if values}


def _fit(
    name: str, request: Decimal | None, limit: Decimal | None, limits: Sequence[Limit], budget: Decimal
) -> tuple[Decimal | None, Decimal | None]:
    least, most, ratio = _bounds(name, limits)
    if not (least or min(most, ratio) < _UNLIMITED or any(name in each.default for each in limits)):
        return request, limit
    defaults = DEFAULTS[name]
    modest, usual, needed = (
        amount(each) or Decimal() for each in (defaults.guaranteed, defaults.limit, defaults.least_limit)
    )
    if most < needed:
        raise UsageError(
            f"a LimitRange allows a container less {name} than the sidecar's {defaults.least_limit}"
        )
    request = request or amount(defaults.request) or least
    # Under a ratio, a high limit would cost a high request in every pod.
    limit = min(limit or usual, max(modest, request)) if ratio < _UNLIMITED else limit or usual
    limit = min(max(limit, least), most, budget)
    return min(max(request, least, limit / ratio), limit), limit


def _check_pod(
    name: str, own: tuple[Decimal | None, Decimal | None], pod: PodSpec, limits: Sequence[Limit]
) -> None:
    _, most, ratio = _bounds(name, limits)
    given = [each.resources for each in pod.running_containers]
    request = sum(
        (amount((each.limits | each.requests).get(name)) or 0 for each in given), own[0] or Decimal()
    )
    limit = sum((amount(each.limits.get(name)) or 0 for each in given), own[1] or Decimal())
    if max(request, limit) > most or (request and limit / request > ratio):
        raise UsageError(
            f"with the sidecar, its {name} would be past a LimitRange's bound on a pod: raise that"
        )
    if own[0] and request > min(_budget(pod, part, name) for part in ("requests", "limits")):
        raise UsageError(f"with the sidecar, its {name} would be past the pod's own `resources`: raise those")


def _budget(pod: PodSpec, part: str, name: str) -> Decimal:
    """The request or the limit of a pod that has `resources` of its own, which its containers must fit."""
    return amount(value_at(pod.resources, (part, name))) or _UNLIMITED


def _bounds(name: str, limits: Sequence[Limit]) -> tuple[Decimal, Decimal, Decimal]:
    """The least request, the highest limit, and the highest ratio of the two."""
    return (
        max((amount(each.min.get(name)) or Decimal() for each in limits), default=Decimal()),
        min((amount(each.max.get(name)) or _UNLIMITED for each in limits), default=_UNLIMITED),
        min((amount(each.ratio.get(name)) or _UNLIMITED for each in limits), default=_UNLIMITED),
    )
