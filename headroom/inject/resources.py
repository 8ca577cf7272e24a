"""The sidecar's requests and limits, which keep its pod's class of service and pass the same quotas."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator

from headroom.inject.workloads import Container, PodSpec
from heartbeat.errors import UsageError

_QUANTITY = re.compile(
    r"(\d{1,20}\.?\d{0,9}|\.\d{1,9})(?:([eE][-+]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII
)
_FACTORS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


class _Defaults(NamedTuple):
    request: str
    limit: str
    guaranteed: str
    """Both the request and the limit, in a Guaranteed pod."""
    least_limit: str
    """The lowest limit that is accepted. With less, the sidecar would not start in time or at all."""
    most: str
    """The highest request that is accepted. More is a slip of the unit, and would fit on no node."""


DEFAULTS = {
    "cpu": _Defaults("5m", "500m", "100m", "20m", "4"),
    "memory": _Defaults("64Mi", "128Mi", "128Mi", "48Mi", "8Gi"),
}


def amount(quantity: object) -> Decimal | None:
    """The number that a Kubernetes quantity stands for, if it is one."""
    found = _QUANTITY.fullmatch(str(quantity))
    return Decimal(found[1] + (found[2] or "")) * _FACTORS[found[3] or ""] if found else None


def _is_a_quantity(text: str) -> str:
    if text and not amount(text):
        raise ValueError("should be a quantity above 0, like 50m for CPU or 128Mi for memory")
    return text


Quantity = Annotated[str, AfterValidator(_is_a_quantity)]


def sidecar_resources(pod: PodSpec, told: Mapping[str, tuple[str, str]]) -> dict[str, Any]:
    """The sidecar's `resources`. `told` has the request and the limit that the user gives for each."""
    containers = [*pod.init_containers, *pod.containers]
    is_guaranteed = not pod.resources and all(map(_is_guaranteed, containers))
    found: dict[str, dict[str, str]] = {"requests": {}, "limits": {}}
    for name, (request, limit) in told.items():
        defaults = DEFAULTS[name]
        if is_guaranteed:
            request = limit = limit or _largest(request or defaults.guaranteed, defaults.least_limit)
        elif not pod.resources:  # Otherwise the pod has a budget of its own, which the sidecar shares.
            # A CPU limit only slows its start, but a quota on limits refuses a container with none.
            others = [
                str(each.resources.limits[name]) for each in containers if name in each.resources.limits
            ]
            if not limit and (name == "memory" or others):
                # A LimitRange that admits the other containers admits the largest of their limits.
                most = _largest(*others, defaults.guaranteed) if others else defaults.limit
                usual = most if _largest(most, defaults.limit) == defaults.limit else defaults.limit
                limit = _largest(request or usual, usual)
            request = request or (
                defaults.request if not limit or _largest(limit, defaults.request) == limit else limit
            )
        if limit and _largest(limit, request or limit, defaults.least_limit) != limit:
            raise UsageError(
                f"--sidecar-{name}-limit should be at least {defaults.least_limit}, and its request"
            )
        if request and _largest(defaults.most, request) != defaults.most:
            raise UsageError(f"--sidecar-{name} should be at most {defaults.most}: check its unit")
        found["requests"] |= {name: request} if request else {}
        found["limits"] |= {name: limit} if limit else {}
    return {part: values for part, values in found.items() if values}


def _largest(*quantities: str) -> str:
    return max(quantities, key=lambda each: amount(each) or 0)


def _is_guaranteed(container: Container) -> bool:
    """Whether a container's requests equal its limits. One that is left out does, as in Kubernetes."""
    limits, requests = container.resources.limits, container.resources.requests
    return all(
        amount(limits.get(name)) and amount(limits[name]) == amount(requests.get(name, limits[name]))
        for name in DEFAULTS
    )
