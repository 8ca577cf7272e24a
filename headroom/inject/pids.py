"""Whether a pod's containers are to share a PID namespace, in which PID 1 is Kubernetes' pause process."""

import re
from collections.abc import Sequence

from headroom.inject.settings import InjectSettings
from headroom.inject.workloads import Container, PodSpec

_NEEDS_FIRST_PROCESS = re.compile(r"/proc/1\b|\bkill\s+(-\S+\s+|[A-Z]+\s+)*1\b|-p\s*1\b|^(/sbin)?/init\b")
"""A look at PID 1, a signal to it, or the init of s6-overlay or systemd."""
_SCRIPT = re.compile(r"\.(sh|py|rb)\b|^\.?/(?!bin/|usr/bin/)")


def shares_pids(pod: PodSpec, workers: Sequence[Container], settings: InjectSettings) -> bool:
    """Whether PIDs are to be shared: if that is asked for, or else with no tap and where it is safe."""
    if pod.share_process_namespace or settings.pids:
        return bool(pod.share_process_namespace) or settings.pids == "shared"
    return not (settings.tap or why_not_shared(pod, workers, settings))


def why_not_shared(pod: PodSpec, workers: Sequence[Container], settings: InjectSettings) -> str | None:
    """Why sharing could change what the pod does, if it could."""
    if pod.share_process_namespace is False:
        return "it sets shareProcessNamespace to false"
    for each in pod.running_containers:
        handlers = _kept_commands(each, settings, is_worker=each in workers)
        texts = " ".join([*each.command, *each.args]), *handlers, *(one.value or "" for one in each.env)
        if any(map(_NEEDS_FIRST_PROCESS.search, texts)):
            return f"{each.name} relies on being PID 1"
        if not (each.command and (each.kinds or each not in workers)) and not settings.user:
            return f"only its image says how {each.name} starts, and it may need to be PID 1"
        if any(map(_SCRIPT.search, handlers)) and not settings.user:
            return f"a probe or hook of {each.name} is a script, which may look for it as PID 1"
    return None


def _kept_commands(container: Container, settings: InjectSettings, *, is_worker: bool) -> list[str]:
    """The commands of the probes and hooks that it keeps."""
    probes = {} if is_worker and settings.own_probes == "replace" else container.probes
    hooks = dict(container.lifecycle)
    if is_worker and settings.own_prestop == "replace":
        hooks.pop("preStop", None)
    handlers = [each for each in (*probes.values(), *hooks.values()) if isinstance(each, dict)]
    return [" ".join(exec_of(each)) for each in handlers]


def exec_of(handler: dict[str, object]) -> list[str]:
    """The command that a probe or a hook runs, if it runs one."""
    action = handler.get("exec")
    return list(map(str, action.get("command") or ())) if isinstance(action, dict) else []
