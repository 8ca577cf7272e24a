"""The apps that the webhook serves, and whose settings a pod is to get."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from aggregator.apps_file import REFERENCE, ListedApp, read_apps
from aggregator.model.apps import EVERYWHERE, App, app_for, apps_in
from headroom.inject.settings import FleetSettings, InjectSettings
from headroom.inject.workloads import Workload
from headroom.webhook.settings import WebhookSettings
from heartbeat.errors import UsageError
from heartbeat.pod_metadata import APP, KIND
from heartbeat.settings import describe, unquote

_STORE_FLAGS = ("redis_url", "redis_url_secret", "redis_password_secret", "key_prefix", "transport_options")
_SENTINEL_OPTIONS = ("master_name", "sentinel_kwargs")
"""The transport options that a sidecar needs."""


class WebhookApps:
    """The defaults for each app's pods: from --apps, or else the webhook's own flags for one app."""

    def __init__(self, settings: WebhookSettings) -> None:
        """Raises UsageError if the file is wrong. An app that it cannot serve fails only its own pods."""
        self._settings = settings
        self._listed: Mapping[str, ListedApp] = read_apps(settings.apps) if settings.apps else {}
        self.apps = [each.about for each in self._listed.values()] or [App(kind=settings.kind)]
        self._defaults: dict[str, InjectSettings] = {}
        for name, each in self._listed.items():
            if unknown := sorted(each.webhook.keys() - {*FleetSettings.model_fields, "tap"}):
                raise UsageError(
                    f"the app {name}: {unknown[0].replace('_', '-')} is not one of the webhook's flags"
                )

    def defaults_for(self, namespace: str, pod: Workload) -> InjectSettings:
        """The settings of a pod's app. Raises UsageError if it has none, or there is no telling which."""
        if not self._listed:
            return self._settings.for_pods
        apps = self.apps if namespace else [each._replace(namespaces=(EVERYWHERE,)) for each in self.apps]
        if not (name := unquote(str(pod.annotations.get(APP, "")))):
            kinds = {unquote(str(pod.annotations.get(KIND, ""))).lower()} - {""}
            kinds = kinds or {kind for each in pod.pod.containers for kind in each.kinds}
            apps = [each for each in apps_in(namespace, apps) if each.kind in kinds] or apps
        try:
            app = app_for(namespace, name, apps, key=APP)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if app.name not in self._defaults:
            self._defaults[app.name] = self._settings_of(self._listed[app.name])
        return self._defaults[app.name]

    def _settings_of(self, listed: ListedApp) -> InjectSettings:
        name, flags = listed.about.name, _sidecars_flags(listed)
        # The webhook's own Redis flags are no app's, and must reach none of their pods.
        unset = {each: FleetSettings.model_fields[each].default for each in _STORE_FLAGS}
        shared = {each: getattr(self._settings, each) for each in WebhookSettings.model_fields}
        try:
            own = WebhookSettings(**shared | unset | {"apps": None} | flags)
        except ValidationError as error:
            problem = describe(error, lambda name: name.replace("_", "-"))
            raise UsageError(f"the app {name} cannot be served by the webhook: {problem}") from None
        return own.for_pods.model_copy(update={"app": name})


def _sidecars_flags(listed: ListedApp) -> dict[str, Any]:
    """The webhook's flags for an app. A reference to a Secret stays one, to that of the pod's namespace."""
    theirs = {
        name: listed.flags[name]
        for name in ("key_prefix", "redis_url", "redis_password")
        if name in listed.flags
    }
    flags: dict[str, Any] = {"kind": listed.about.kind}
    for name, text in (theirs | dict(listed.webhook)).items():
        if name.startswith("redis_") and (found := REFERENCE.fullmatch(text)) and found[1]:
            flags[f"{name}_secret"] = f"{found[1]}:{found[2]}"
        elif REFERENCE.search(text) or name == "redis_password":
            if f"{name}_secret" not in listed.webhook:
                key = name.replace("_", "-")
                raise UsageError(
                    f"the {key} of the app {listed.about.name} cannot be written into a pod: "
                    f"give it {key}-secret under `webhook`"
                )
        else:
            flags[name] = text
    with suppress(ValueError, TypeError, KeyError):
        options = json.loads(listed.flags["transport_options"])
        flags.setdefault(
            "transport_options", {key: options[key] for key in _SENTINEL_OPTIONS if key in options}
        )
    return flags
