"""The aggregator's flags and variables."""

import os
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from aggregator import keda_celery_scaler
from aggregator.brokers.rabbitmq import address as rabbit
from aggregator.brokers.redis.layout import TransportOptions as RedisOptions
from aggregator.brokers.sqs import address as sqs
from aggregator.fleet.celery.queue_map import QueueMapEntry, parse_queue_map
from aggregator.model.errors import BadTriggerError
from aggregator.model.ordering import OrderMode
from aggregator.model.trigger import Trigger, parse_trigger
from aggregator.ordering.modes import REFUSAL, parse_modes
from aggregator.ordering.seeds import read_seeds
from heartbeat import redis_address
from heartbeat.kinds import KindName
from heartbeat.models import STALE_SECONDS
from heartbeat.readings import Name
from heartbeat.redis_address import RedisAddress
from heartbeat.settings import (
    FromJson,
    Names,
    PasswordFile,
    Port,
    ServerSettings,
    ServiceSettings,
    split_names,
    split_pairs,
    split_words,
)
from heartbeat.urls import Server, scheme_of, split_url

HTTP_PORT = 8080
Part = TypeVar("Part", bound=NamedTuple)


BrokerAddress = RedisAddress | rabbit.RabbitAddress | sqs.SqsAddress


class TransportOptions(RedisOptions, sqs.SqsOptions):
    """Those of Celery's broker_transport_options that the aggregator needs, on any broker."""


def _wait_targets(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    pairs = [item.rpartition("=") for item in split_pairs(text)]
    try:
        if all(queue and seconds for queue, _, seconds in pairs):
            return [
                parse_trigger({"queue": queue, "targetWaitSeconds": seconds}) for queue, _, seconds in pairs
            ]
    except BadTriggerError:
        pass
    raise ValueError("should be like celery=5,mail=30")


_Words = Annotated[Names, BeforeValidator(split_words)]


def _is_no_switch(names: tuple[str, ...]) -> tuple[str, ...]:
    if {"true", "yes", "on"} & set(map(str.lower, names)):
        raise ValueError("should be all, or the names of tasks")
    return names


def _http_servers(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    try:
        urls = [
            split_url(each if "://" in each else f"http://{each}", example="") for each in split_names(text)
        ]
    except ValueError:
        raise ValueError("should be like headroom.my-namespace.svc:8080") from None
    return [server for url in urls for server in url.servers(default_port=HTTP_PORT)]


def _parse_broker_url(url: SecretStr, options: TransportOptions) -> BrokerAddress:
    text = url.get_secret_value()
    if scheme_of(text) in rabbit.SCHEMES:
        return rabbit.parse_amqp_url(text)
    if scheme_of(text) in sqs.SCHEMES:
        if not find_spec("botocore"):
            raise ValueError("is SQS, which needs an extra: pip install 'celery-headroom[sqs]'")
        return sqs.parse_sqs_url(text, options)
    if scheme_of(text) in redis_address.SCHEMES or "cluster" in scheme_of(text):
        return redis_address.parse_redis_url(text, options)
    raise ValueError(
        "should be a Redis, a RabbitMQ or SQS, as no other broker is supported: "
        "redis://, rediss://, sentinel://, redis+socket://, amqp://, amqps:// or sqs://"
    )


class ProcessSettings(ServerSettings):
    """The flags of `headroom aggregator` that are for the whole process."""

    apps: Path | None = Field(
        None, description="YAML file of several apps, each with its flags and namespaces"
    )
    app: Name | None = Field(None, description="serve only this app from the file in --apps")
    grpc_port: Port = Field(6000, description="the port for KEDA's external scaler and gRPC's health service")
    grpc_cert_file: Path | None = Field(
        None, description="certificate with which to serve KEDA over TLS; it may be rotated"
    )
    grpc_key_file: Path | None = Field(None, description="private key of the certificate in --grpc-cert-file")
    grpc_client_ca_file: Path | None = Field(
        None, description="CA from which KEDA must show a client certificate"
    )
    http_port: Port = Field(
        HTTP_PORT, description="the port for the dashboard, the API, the probes and /metrics"
    )
    peers: Annotated[tuple[Server, ...], NoDecode, BeforeValidator(_http_servers)] = Field(
        (),
        description="HOST:PORT of the replicas' HTTP ports or headless Service, with commas; an unready "
        "replica refuses KEDA while a peer is ready",
    )
    own_pods: int = Field(
        1, ge=0, le=1000, description="how many pods Headroom itself runs, for the report's costs"
    )
    expose_api: bool = Field(False, description=ServiceSettings.model_fields["expose_api"].description)

    @model_validator(mode="after")
    def _has_a_whole_certificate(self) -> Self:
        pair = self.grpc_cert_file, self.grpc_key_file
        if (any(pair) or self.grpc_client_ca_file) and not all(pair):
            raise ValueError("TLS for KEDA needs both --grpc-cert-file and --grpc-key-file")
        return self


class SharedSettings(ProcessSettings):
    """The flags that go with --apps: the process's own, and defaults that each app may override."""

    ask_workers: bool = Field(
        True, description="ask each new worker for its queues and ack modes, by remote control"
    )
    stale_seconds: float = Field(
        STALE_SECONDS,
        gt=0,
        le=86400,
        description="how long a silent worker with no sidecar still counts; at least 2.5 of its heartbeat "
        "intervals",
    )
    schedule_lead_seconds: float = Field(
        60, ge=0, le=86400, description="how long before its ETA a scheduled task becomes demand"
    )
    stuck_seconds: float = Field(
        300,
        ge=0,
        le=30 * 86400,
        description="how long a worker with free slots may ignore waiting work before it is restarted; 0 "
        "restarts none",
    )
    protect_seconds: float = Field(
        6 * 3600, gt=0, le=30 * 86400, description="the longest that a pod stays marked against eviction"
    )
    overtake_seconds: float = Field(
        60, gt=0, le=86400, description="how long a task in an ordered queue may be overtaken by shorter ones"
    )
    ranker: bool = Field(
        True,
        description="order tasks by a learned ranker, where it is installed and beats each name's mean "
        "duration",
    )


class AggregatorSettings(SharedSettings, ServiceSettings):
    """The flags and variables of `headroom aggregator` for one app."""

    kind: KindName = Field("celery", description="the kind of workers: celery or sidekiq")
    broker_url: SecretStr | None = Field(
        None, description="Celery's broker_url: a Redis, a RabbitMQ or SQS (default: the state Redis)"
    )
    broker_password: SecretStr | None = Field(
        None, description="the broker's password, in place of any in the URL"
    )
    broker_password_file: PasswordFile | None = Field(
        None, description="file holding the broker's password; read again for each connection"
    )
    management_url: SecretStr | None = Field(
        None,
        description="URL of RabbitMQ's management API, for unacknowledged tasks, rates and policies; it "
        "uses the broker's user unless it names one",
    )
    transport_options: Annotated[TransportOptions, NoDecode, FromJson] = Field(
        TransportOptions(), description="Celery's broker_transport_options, as JSON"
    )
    event_exchange: str = Field(
        "celeryev", description="the exchange of Celery's events: its setting event_exchange"
    )
    control_exchange: str = Field(
        "celery", description="the exchange of Celery's remote control: its setting control_exchange"
    )
    queue_map: Annotated[tuple[QueueMapEntry, ...], NoDecode, BeforeValidator(parse_queue_map)] = Field(
        default_factory=tuple,
        description="queues and slots of workers with no sidecar, by part of their node name: "
        "ID:QUEUE,QUEUE:CONCURRENCY, with semicolons",
    )
    watch: Annotated[tuple[Trigger, ...], NoDecode, BeforeValidator(_wait_targets)] = Field(
        (), description="show the plan for a wait target with no ScaledObject: QUEUE=SECONDS, with commas"
    )
    requeue_parked: Annotated[_Words, AfterValidator(_is_no_switch)] = Field(
        (), description="requeue tasks as soon as they are parked: all, or names and patterns with commas"
    )
    worker_namespaces: _Words = Field(
        (),
        description="namespaces in which to remove idle pods first, protect long tasks, read ScaledObjects "
        "and look for lost pods; with commas, or * for all",
    )
    deletion_cost_namespaces: Names = Field(
        (), description="namespaces in which only to remove idle pods first, with commas"
    )
    order: Annotated[tuple[tuple[Name, OrderMode], ...], NoDecode, BeforeValidator(parse_modes)] = Field(
        (),
        description="run a queue's shortest tasks first: QUEUE=MODE, with commas, where MODE is fifo, "
        "shadow or active",
    )
    seed_durations: Annotated[dict[str, float], NoDecode, BeforeValidator(read_seeds)] = Field(
        {}, description="JSON file mapping task names to seconds, which ordering uses until a name has run"
    )

    @model_validator(mode="before")
    @classmethod
    def _with_kcs_variables(cls, given: dict[str, object]) -> dict[str, object]:
        return keda_celery_scaler.translate(os.environ, given=set(given)) | given

    @field_validator("broker_url")
    @classmethod
    def _is_a_broker(cls, url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if url:
            _parse_broker_url(url, info.data.get("transport_options", TransportOptions()))
        return url

    @field_validator("management_url")
    @classmethod
    def _is_an_api(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            rabbit.parse_management_url(url.get_secret_value())
        return url

    @model_validator(mode="after")
    def _suits_the_broker(self) -> Self:
        is_redis = isinstance(self.broker, RedisAddress)
        if self.management_url and not isinstance(self.broker, rabbit.RabbitAddress):
            raise ValueError("--management-url is for RabbitMQ: give its amqp:// URL in --broker-url too")
        if not is_redis and self.kind == "sidekiq":
            raise ValueError("--broker-url should be a Redis, since Sidekiq has no other broker")
        if not (is_redis and self.kind == "celery") and any(
            mode is not OrderMode.FIFO for _, mode in self.order
        ):
            raise ValueError(f"--order cannot be followed: {REFUSAL}")
        return self

    @cached_property
    def broker(self) -> BrokerAddress:
        """The broker's address, with any password that is given apart from its URL."""
        address = (
            _parse_broker_url(self.broker_url, self.transport_options) if self.broker_url else self.redis
        )
        if self.broker_url and isinstance(address, RedisAddress):
            return address.with_password(self.broker_password, self.broker_password_file, flag="broker")
        return replace(
            address, login=address.login.overridden(self.broker_password, self.broker_password_file)
        )

    @cached_property
    def management(self) -> rabbit.ManagementAddress | None:
        """The address of RabbitMQ's management API, if one is given."""
        url = self.management_url
        return rabbit.parse_management_url(url.get_secret_value()) if url else None

    @property
    def broker_is_state_redis(self) -> bool:
        """Whether the broker and the state are one database of one Redis."""
        broker = self.broker
        return isinstance(broker, RedisAddress) and broker.identity == self.redis.identity

    def part(self, settings: type[Part]) -> Part:
        """The settings of one part of the aggregator, each taken from the flag of its name."""
        return settings._make(getattr(self, name) for name in settings._fields)
