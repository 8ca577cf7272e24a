"""What a failure of Redis or the broker means, and saying so once."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from redis import RedisError, exceptions

from heartbeat.redis_address import CLUSTER_REFUSAL

FAILURES = (RedisError, OSError)
"""The errors that mean a server has failed, and not that we have a bug."""

_CLUSTER_ERRORS = (exceptions.AskError, exceptions.ClusterDownError, exceptions.ClusterCrossSlotError)
_REMEDIES = {
    "in cluster mode": CLUSTER_REFUSAL,
    "CERTIFICATE_VERIFY_FAILED": "give its CA in ssl_ca_certs, and its name in ssl_server_hostname",
    "certificate required": "give a client certificate, in ssl_certfile and ssl_keyfile",
    "invalid username-password|Authentication required|ACCESS_REFUSED - Login": "check the user and password",
    "has no permissions|No permissions to|user executing the script": "the manual has the ACL that it needs",
    "^Timeout connecting to server$": "check its host and port, and use rediss:// only if it has TLS",
    "maxmemory": "it is out of memory",
    "read only replica": "this is a replica, and Headroom needs the master",
    "^No master found for '[^']*'$": "check master_name, unless a failover is under way",
}


def explain(error: BaseException) -> str:
    """An error's text, with the fix if we know one."""
    text = str(error).rstrip(". ") or type(error).__name__
    if isinstance(error, _CLUSTER_ERRORS):
        return f"{text}: {CLUSTER_REFUSAL}"
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text)), None)
    return f"{text}: {remedy}" if remedy else text


class Outage:
    """Logs one line when something begins to fail, and one when it works again."""

    def __init__(self, log: logging.Logger, doing: str) -> None:
        self._log = log
        self.doing = doing
        self.description: str | None = None

    @contextmanager
    def noting(self, *errors: type[Exception]) -> Iterator[None]:
        """Note how a block ends. These errors count as the failure, and are not raised."""
        try:
            yield
        except errors as error:
            self.note(error)
        else:
            self.end()

    def note(self, error: BaseException) -> str:
        """Note a failure, and return its description."""
        is_news = self.description is None
        self.description = f"cannot {self.doing}, and will keep trying: {explain(error)}"
        if is_news:
            self._log.warning("%s", self.description)
        return self.description

    def end(self) -> None:
        """Note a success."""
        if self.description:
            self._log.info("can %s again", self.doing)
        self.description = None
