"""The settings that both sides share, and the leniency that all settings get."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from heartbeat.credentials import check_password_file
from heartbeat.readings import Name
from heartbeat.redis_address import RedisAddress, SentinelOptions, parse_redis_url

ENV_PREFIX = "HEADROOM_"


def unquote(text: str) -> str:
    """Strip the spaces, line ends and quotes that a manifest or an env file leaves around a value."""
    text = text.strip().lstrip("\ufeff")
    quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    return text[1:-1].strip() if quoted else text


def split_names(names: Any) -> Any:
    """Split a text at its commas into names, each once. Anything but text is passed through."""
    if not isinstance(names, str):
        return names
    return tuple(dict.fromkeys(name for name in map(unquote, names.split(",")) if name))


def split_pairs(text: str) -> tuple[str, ...]:
    """Split a text such as "mail=5,reports=300" into pairs. Lines, spaces or semicolons may part them too."""
    on_one_line = text.replace("\n", ",")
    return tuple(split_names(re.sub(r"(= ?[\w.]{1,20})[ \t;]{1,20}(?=[^,=]{1,512}=)", r"\1,", on_one_line)))


def split_words(words: Any) -> Any:
    """Split a text into names that cannot hold a space, and so may be parted by one."""
    return split_names(re.sub(r"[\s;]+", ",", unquote(words)) if isinstance(words, str) else words)


def _json_object(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    try:
        options = json.loads(text or "{}")
    except (ValueError, RecursionError):
        options = None
    if not isinstance(options, dict):
        raise ValueError('should be a JSON object, with double quotes: {"global_keyprefix": "app:"}')
    return options


FromJson = BeforeValidator(_json_object)
Lowered = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Names = Annotated[tuple[Name, ...], NoDecode, BeforeValidator(split_names)]
Port = Annotated[int, Field(ge=1, le=65535)]
PasswordFile = Annotated[Path, AfterValidator(check_password_file)]


class CommandSettings(BaseSettings):
    """The base of every command's settings. Each field is a flag and a HEADROOM_ variable."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str) or info.field_name is None:
            return value
        if info.field_name.endswith("port") and value.startswith("tcp://"):
            # Kubernetes sets HEADROOM_PORT=tcp://... in every pod beside a Service named headroom.
            return cls.model_fields[info.field_name].default
        # A quote or a space may be part of a password. The line end of a Secret made with echo is not.
        return value.rstrip("\r\n") if info.field_name.endswith("password") else unquote(value)


class StoreSettings(CommandSettings):
    """The settings of a command that uses the state Redis."""

    transport_options: Annotated[SentinelOptions, NoDecode, FromJson] = Field(
        SentinelOptions(), description="Celery's broker_transport_options, as JSON, for a sentinel:// URL"
    )
    redis_url: SecretStr = Field(description="URL of the state Redis, which holds Headroom's state")
    redis_password: SecretStr | None = Field(
        None, description="the state Redis's password, in place of any in its URL"
    )
    redis_password_file: PasswordFile | None = Field(
        None, description="file holding the state Redis's password; read again for each connection"
    )
    key_prefix: Name = Field(
        "headroom",
        min_length=1,
        description="prefix of Headroom's keys, to keep several apps apart in one Redis",
    )

    @field_validator("redis_url")
    @classmethod
    def _is_redis(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
        parse_redis_url(url.get_secret_value(), info.data.get("transport_options", SentinelOptions()))
        return url

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        _ = self.redis
        return self

    @cached_property
    def redis(self) -> RedisAddress:
        """Its address, with any password that is given apart from its URL."""
        address = parse_redis_url(self.redis_url.get_secret_value(), self.transport_options)
        return address.with_password(self.redis_password, self.redis_password_file, flag="redis")


class ServerSettings(CommandSettings):
    """The settings of a command that listens on a port."""

    host: str = Field("", description="the address to listen on (default: every address)")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lowered] = Field(
        "info", description="the lowest level to log: debug, info, warning or error"
    )
    log_format: Annotated[Literal["text", "json"], Lowered] = Field(
        "text", description="format of the log on standard error: text or json"
    )


class ServiceSettings(ServerSettings, StoreSettings):
    """The settings that the sidecar and the aggregator share."""

    expose_api: bool = Field(
        False, description="answer other hosts on every route, and not only on the probes and /metrics"
    )


Prefetch = Annotated[Literal["keep", "fit"], Lowered]
"""Whether a tapped worker prefetches as Celery is set to, or holds only what it is about to start."""

# Flags of the sidecar that `inject` and the webhook take too, and pass on to it.
SidekiqTimeout = Annotated[
    int | None,
    Field(
        ge=0,
        description="Sidekiq's shutdown timeout, -t, in seconds, if its flags and config file do not show "
        "it (default: learned)",
    ),
]
KeepMessages = Annotated[
    bool,
    Field(
        description="with the tap, copy running early-ack tasks to Redis, arguments and all, to park them "
        "after a kill"
    ),
]


def describe(error: ValidationError, spelt: Callable[[str], str]) -> str:
    """The errors in one line, with each setting as `spelt`. No value is in it, as one may hold a password."""
    lines = []
    for each in error.errors():
        problem = each["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not each["loc"]:
            lines.append(problem)
            continue
        name, *inner = map(str, each["loc"])
        name = name.removeprefix(ENV_PREFIX).lower()
        problem = "is required" if each["type"] == "missing" else problem[0].lower() + problem[1:]
        lines.append(" ".join([spelt(name), *inner, problem]))
    return "; ".join(lines)
