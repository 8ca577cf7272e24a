"""The flags of `headroom webhook`."""

from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, model_validator

from headroom.inject.settings import FleetSettings, InjectSettings
from heartbeat.kinds import KINDS
from heartbeat.settings import Port, ServerSettings, describe


class WebhookSettings(ServerSettings, FleetSettings):
    """The flags of `headroom webhook`. Those that `inject` has too are the defaults for every pod."""

    port: Port = Field(9443, description="the port on which to answer the API server")
    cert_file: Path = Field(description="the webhook's TLS certificate; read again for each connection")
    key_file: Path = Field(description="private key of the webhook's TLS certificate")
    grace_seconds: int | None = Field(
        None,
        ge=1,
        le=30 * 86400,
        description="the terminationGracePeriodSeconds to set in pods that have Kubernetes' default of 30",
    )
    tap: bool = Field(True, description="load the tap into each worker")
    apps: Path | None = Field(
        None, description="the aggregator's file of apps, in place of the flags for Redis"
    )
    aggregator_host: str = Field(
        "", description="host name of the aggregator's Service; only ScaledObjects that ask it are checked"
    )
    pod_namespace: str = Field("", description="the webhook's own namespace, whose pods it leaves alone")
    self_signed: str = Field(
        "",
        description="make and rotate the webhook's certificate, for the Service, Secret and configuration "
        "of this name",
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.has_plain_password:
            raise ValueError(
                "a password would be in every pod's spec: give --redis-url-secret or --redis-password-secret"
            )
        if self.self_signed and not self.pod_namespace:
            raise ValueError("--self-signed needs --pod-namespace")
        try:
            _ = self.apps or self.for_pods
        except ValidationError as error:
            raise ValueError(describe(error, str)) from None
        return self

    @cached_property
    def for_pods(self) -> InjectSettings:
        """The settings of a pod that has no annotations. Each is given, so that no variable is read again."""
        defaults = {name: field.default for name, field in InjectSettings.model_fields.items()}
        shared = {name: getattr(self, name) for name in FleetSettings.model_fields}
        shared["tap"] = self.tap and KINDS[self.kind].has_tap
        return InjectSettings(**defaults | shared)
