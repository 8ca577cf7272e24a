"""Calls SQS through botocore, in threads. Every failure is an SqsError that names the action."""

import asyncio
import math
import time
from collections.abc import Mapping
from threading import Lock
from typing import Any, NamedTuple

from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.session import Session

from aggregator.brokers.sqs.address import SqsAddress

_AT_ONCE = 8
"""The calls that may be under way together."""
_CONFIG = Config(
    connect_timeout=2, read_timeout=2, retries={"total_max_attempts": 1}, max_pool_connections=_AT_ONCE
)
"""It fails fast, since every caller is a loop whose next turn is the retry."""
_DEFAULT_REGION = "us-east-1"
_DENIALS = ("AccessDenied", "KmsAccessDenied", "KMS.AccessDenied")
_MISSING = ("AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist")


class SqsError(OSError):
    """A call has failed. Its text has the form "cause: fix"."""

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code
        self.is_denied, self.is_missing = code.startswith(_DENIALS), code in _MISSING


class _Keys(NamedTuple):
    region: str | None
    key_id: str | None
    secret: str | None


class SqsClient:
    """One app's queues, by the names that SQS has for them."""

    def __init__(self, address: SqsAddress) -> None:
        self._address, self._session = address, Session()
        self._clients: dict[_Keys, tuple[Any, float]] = {}
        """Each with when it is to be made again, as for a role's new credentials."""
        self._making, self._turns = Lock(), asyncio.Semaphore(_AT_ONCE)
        self._urls = {name: each.url for name, each in address.options.predefined_queues.items()}
        self.denied: set[tuple[str, str]] = set()
        """Each action that has been refused, and not allowed since, with its queue."""

    async def call(self, action: str, name: str, *, beside: str = "", **parameters: Any) -> Mapping[str, Any]:
        """Act on a queue. A dead-letter queue shares the place and the keys of the one it is `beside`."""
        try:
            url = self._urls.get(name) or await self._find(name, beside)
            return await self._call(action, name, beside, QueueUrl=url, **parameters)
        except SqsError as error:
            if error.is_missing and not self._address.options.predefined_queues:
                self._urls.pop(name, None)
            raise

    async def _find(self, name: str, beside: str) -> str:
        if beside:
            return f"{self._urls.get(beside, '').rpartition('/')[0]}/{name}"
        if self._address.options.predefined_queues:
            raise SqsError(f"{name} is not in predefined_queues: add it to --transport-options")
        self._urls[name] = url = str(
            (await self._call("GetQueueUrl", name, beside, QueueName=name))["QueueUrl"]
        )
        return url

    async def _call(self, action: str, name: str, beside: str, **parameters: Any) -> Mapping[str, Any]:
        def call() -> Mapping[str, Any]:
            return dict(getattr(self._client_for(beside or name), xform_name(action))(**parameters))

        try:
            async with self._turns:
                answer = await asyncio.to_thread(call)
        except ClientError as error:
            code = str(error.response.get("Error", {}).get("Code"))
            refused = "sts:AssumeRole" if error.operation_name == "AssumeRole" else f"sqs:{action}"
            if code.startswith(_DENIALS):
                self.denied.add((refused, name))
            fix = (
                "allow it in the aggregator's IAM policy"
                if code.startswith(_DENIALS)
                else "see AWS's docs for that code"
            )
            raise SqsError(f"AWS has answered {refused} with {code}: {fix}", code) from None
        except NoCredentialsError:
            raise SqsError(
                "there are no AWS credentials: give the aggregator a role, or keys in --broker-url"
            ) from None
        except (BotoCoreError, ValueError) as error:
            raise SqsError(
                f"SQS cannot be reached ({type(error).__name__}): check the region and --broker-url"
            ) from None
        self.denied -= {(f"sqs:{action}", name), ("sts:AssumeRole", name)}
        return answer

    def _client_for(self, name: str) -> Any:
        options, login = self._address.options, self._address.login
        keys = _Keys(options.region, login.username, login.current_password())
        if own := options.predefined_queues.get(name):
            secret = own.secret_access_key.get_secret_value() if own.secret_access_key else keys.secret
            keys = _Keys(own.region or keys.region, own.access_key_id or keys.key_id, secret)
        with self._making:  # A session is not safe for threads, though its clients are.
            if time.monotonic() > self._clients.get(keys, (None, -math.inf))[1]:
                self._clients[keys] = self._new_client(keys)
            return self._clients[keys][0]

    def _new_client(self, keys: _Keys) -> tuple[Any, float]:
        options, session, until, token = self._address.options, self._session, math.inf, None
        region = keys.region or session.get_config_variable("region") or _DEFAULT_REGION
        if options.sts_role_arn:  # As in kombu, a role is assumed with the environment's own credentials.
            role = session.create_client("sts", region, config=_CONFIG).assume_role(
                RoleArn=options.sts_role_arn,
                RoleSessionName="Headroom",
                DurationSeconds=options.sts_token_timeout,
            )["Credentials"]
            keys = _Keys(region, role["AccessKeyId"], role["SecretAccessKey"])
            token = role["SessionToken"]
            until = time.monotonic() + options.sts_token_timeout / 2
        client = session.create_client(
            "sqs",
            region,
            endpoint_url=self._address.endpoint,
            aws_access_key_id=keys.key_id,
            aws_secret_access_key=keys.secret,
            aws_session_token=token,
            config=_CONFIG,
        )
        return client, until
