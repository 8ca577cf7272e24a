"""Reads the file that --apps names: each app's name, and under it its flags and its namespaces.

A value may hold $(VARIABLE), or $(SECRET:KEY) for a Secret in the app's own namespace.
"""

import json
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from aggregator.kubernetes.api import connect_to_kubernetes, has_token
from aggregator.model.apps import MAX_APPS, App
from aggregator.settings import AggregatorSettings, ProcessSettings, SharedSettings
from heartbeat.errors import UsageError
from heartbeat.kinds import KINDS
from heartbeat.settings import describe, split_names

MAX_BYTES = 2**20
"""The largest file: the most that a ConfigMap holds."""
_MOST_PARTS = 200_000
"""The most keys, values and brackets that a file may stand for, once its aliases are copied out."""
REFERENCE = re.compile(r"\$\((?:([a-z0-9][a-z0-9.-]*):)?([\w.-]+)\)", re.ASCII)
_APP_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_NAMESPACE = re.compile(r"\*|[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_FLAGS = AggregatorSettings.model_fields.keys() - ProcessSettings.model_fields.keys()
_KEYS = {*_FLAGS, "namespaces", "secret_namespace", "served_at", "webhook"}


class ListedApp(NamedTuple):
    """One app of the file. Its flags are as they would be typed, and may hold references."""

    about: App
    flags: Mapping[str, str]
    secret_namespace: str
    webhook: Mapping[str, str]
    """The flags of the webhook that are only for this app."""

    @property
    def has_outside_values(self) -> bool:
        """Whether its flags rest on a Secret, a variable or a file, which may be missing for a while."""
        return any(REFERENCE.search(text) or name.endswith("_file") for name, text in self.flags.items())

    async def resolved_flags(self) -> dict[str, str]:
        """Its flags with each reference filled in. Raises OSError."""
        names = {found[1] for text in self.flags.values() for found in REFERENCE.finditer(text) if found[1]}
        sources: dict[str | None, Mapping[str, str]] = {None: os.environ}
        if names:
            async with connect_to_kubernetes() as api:
                sources |= {name: await api.secret(self.secret_namespace, name) for name in names}

        def value(found: re.Match[str]) -> str:
            if found[2] not in sources[found[1]]:
                where = f"the Secret {self.secret_namespace}/{found[1]}" if found[1] else "the environment"
                raise OSError(f"{where} has no {found[2]}")
            return sources[found[1]][found[2]].rstrip("\r\n")

        return {name: REFERENCE.sub(value, text) for name, text in self.flags.items()}

    def settings(self, flags: Mapping[str, str], shared: SharedSettings) -> AggregatorSettings:
        """Its settings, from its resolved flags. Raises UsageError."""
        # Each is given, so that no variable of the process's, such as a password, reaches this app's servers.
        fields = AggregatorSettings.model_fields
        usual = {name: each.get_default(call_default_factory=True) for name, each in fields.items()}
        namespaces = self.about.namespaces if has_token() else ()
        given: dict[str, Any] = (
            usual | {"redis_url": None, "worker_namespaces": namespaces} | dict(shared) | dict(flags)
        )
        try:
            return AggregatorSettings(**given)
        except ValidationError as error:
            problem = describe(error, lambda name: name.replace("_", "-"))
            raise UsageError(f"the app {self.about.name}: {problem}") from None


def read_apps(path: Path) -> dict[str, ListedApp]:
    """The apps of a file, by name. Raises UsageError."""
    try:
        with path.open("rb") as file:
            return _parse(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}: check --apps") from None
    except UnicodeError:
        raise UsageError(f"{path}: it is not UTF-8 text: save it as UTF-8") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def chosen_app(apps: Mapping[str, ListedApp], name: str | None) -> ListedApp:
    """The app that --app names, or the only one. Raises UsageError."""
    if name in apps or (not name and len(apps) == 1):
        return apps[name or min(apps)]
    problem = f"there is no app named {name!r}" if name else "there are several apps"
    raise UsageError(f"{problem}: set --app to one of {', '.join(apps)}")


@lru_cache(1)
def _parse(data: bytes) -> dict[str, ListedApp]:
    from ruamel.yaml.error import YAMLError  # Only --apps needs its memory.

    from heartbeat.yaml_reading import yaml_problem, yaml_reader

    if len(data) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
    text = data.decode("utf-8-sig")
    try:
        content = yaml_reader().load(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        # Never the line itself, which may hold a password.
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = yaml_problem(error)
        raise ValueError(f"it is not YAML{line} ({cause}): correct it") from None
    if next(
        islice(json.JSONEncoder(default=str, skipkeys=True).iterencode(content), _MOST_PARTS, None), None
    ):
        raise ValueError("its aliases stand for too many values: use fewer")
    if isinstance(content, dict) and content.keys() == {"apps"} and not _is_flags(content["apps"]):
        content = content["apps"]
    if not (
        isinstance(content, dict) and content and all(isinstance(each, dict) for each in content.values())
    ):
        raise ValueError("it should have each app's name, and under it keys such as redis-url and namespaces")
    if len(content) > MAX_APPS:
        raise ValueError(f"it has more than {MAX_APPS} apps: give some a release of their own")
    return {str(name): _app(str(name), keys) for name, keys in content.items()}


def _is_flags(keys: object) -> bool:
    return isinstance(keys, dict) and "redis_url" in map(_field, keys)


def _app(name: str, keys: Mapping[Any, Any]) -> ListedApp:
    if not _APP_NAME.fullmatch(name):
        raise ValueError(f"the name {name[:70]!r} should have only letters, digits, dots and dashes")
    if any(":" in str(key) for key in keys):
        raise ValueError(f"the app {name}: put a space after each key's colon")
    given = {_field(key): value for key, value in keys.items() if value is not None}
    if unknown := sorted(given.keys() - _KEYS):
        meant = "".join(f": did you mean {each}?" for each in get_close_matches(unknown[0], _KEYS, n=1))
        why = ": it is for the whole process, so give it as a flag" * (
            unknown[0] in ProcessSettings.model_fields
        )
        raise ValueError(
            f"the app {name}: " + f"{unknown[0][:70]} is not an app's key{why or meant}".replace("_", "-")
        )
    if not isinstance(webhook := given.pop("webhook", {}), dict):
        raise ValueError(f"the app {name}: webhook should have the webhook's flags as keys")
    if unquoted := [
        key for key, value in given.items() if key.endswith("password") and not isinstance(value, str)
    ]:
        raise ValueError(f"the app {name}: put its {unquoted[0].replace('_', '-')} in quotes")
    flags = {key: _text(key, value) for key, value in given.items()}
    namespaces = split_names(flags.pop("namespaces", ""))
    served_at = flags.pop("served_at", "")
    secret_namespace = flags.pop("secret_namespace", "") or next(iter(namespaces), "")
    if wrong := [each for each in (*namespaces, secret_namespace) if each and not _NAMESPACE.fullmatch(each)]:
        raise ValueError(f"the app {name}: {wrong[0][:70]!r} is not the name of a namespace")
    if (kind := flags.get("kind", "celery").strip().lower()) not in KINDS:
        raise ValueError(f"the app {name}: kind should be {' or '.join(KINDS)}")
    if "redis_url" not in flags:
        raise ValueError(f"the app {name}: redis-url is required")
    own = {_field(key): _text(_field(key), value) for key, value in webhook.items() if value is not None}
    return ListedApp(App(name, kind, namespaces, served_at), flags, secret_namespace, own)


def _field(key: object) -> str:
    """The setting that a key names, whether it is written redis-url, --redis-url or redisUrl."""
    return to_snake(str(key)[:100].strip(" -"))


def _text(field: str, value: object) -> str:
    """A value as its flag would have it."""
    if isinstance(value, dict):
        is_json = field == "transport_options"
        return (
            json.dumps(value, default=str)
            if is_json
            else ",".join(f"{key}={each}" for key, each in value.items())
        )
    separator = ";" if field == "queue_map" else ","
    return separator.join(map(str, value)) if isinstance(value, list) else str(value)
