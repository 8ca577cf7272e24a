"""Where an app's SQS queues are, and what they are called, from kombu's URL and transport options."""

import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from heartbeat.credentials import Login

SCHEMES = ("sqs",)
FIFO = ".fifo"
LAG_SECONDS = 60.0
"""How late AWS says that a standard queue's counts may be."""
_PUNCTUATION = str.maketrans({each: "_" for each in string.punctuation if each not in "-_"} | {".": "-"})
_EXAMPLE = "should be like sqs:// or sqs://KEY:SECRET@HOST:PORT, with any / in the secret written as %2F"


class PredefinedQueue(BaseModel, frozen=True):
    """One entry of kombu's predefined_queues."""

    url: str = Field(pattern=r"^https?://")
    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: SecretStr | None = None


class SqsOptions(BaseModel):
    """Those of Celery's broker_transport_options that find SQS's queues."""

    model_config = ConfigDict(frozen=True)

    region: str | None = None
    queue_name_prefix: str = ""
    predefined_queues: Mapping[str, PredefinedQueue] = {}
    is_secure: bool | None = None
    sts_role_arn: str | None = None
    sts_token_timeout: int = Field(900, ge=900, le=43200)


@dataclass(frozen=True, slots=True)
class SqsAddress:
    """An endpoint, the keys for it, and the options that name its queues."""

    endpoint: str | None
    """None for the region's own."""
    options: SqsOptions
    login: Login = field(default_factory=Login)

    def name_of(self, queue: str) -> str:
        """What kombu calls a queue in SQS."""
        name = self.options.queue_name_prefix + queue
        return name.removesuffix(FIFO).translate(_PUNCTUATION) + FIFO * name.endswith(FIFO)


def parse_sqs_url(text: str, options: SqsOptions) -> SqsAddress:
    """Read a broker_url. Raises ValueError, which never quotes it."""
    try:
        url = urlsplit(text.strip())
        server = url.hostname and url.netloc.rpartition("@")[2].removesuffix(":" * (url.port is None))
    except ValueError:
        raise ValueError(_EXAMPLE) from None
    if "@" in url.path + url.query + url.fragment:
        raise ValueError(_EXAMPLE)
    login = Login(
        unquote(url.username) if url.username else None, unquote(url.password) if url.password else None
    )
    return SqsAddress(
        f"{'https' if options.is_secure else 'http'}://{server}" if server else None, options, login
    )
