"""The webhook's own certificate, which its replicas share in a Secret and rotate.

A chart cannot make one and still render the same twice. The API server is told to trust a new certificate
before it is served, and goes on trusting the one before.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from aggregator.kubernetes.api import connect_to_kubernetes
from headroom.webhook.settings import WebhookSettings

CHECK_SECONDS = 10.0
"""Between checks, so that a configuration which has been applied afresh soon has its caBundle again."""
LIFETIME, RENEWAL = timedelta(days=90), timedelta(days=30)
"""A certificate is replaced when it has this much of its life left, as cert-manager's are by default."""
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


def renewed(stored: Mapping[str, bytes], host: str, now: datetime) -> Mapping[str, bytes]:
    """A Secret's data with a certificate that has life left in it: the same data, if it has one."""
    earlier = b""
    with suppress(KeyError, ValueError):
        expires_at = x509.load_pem_x509_certificate(stored["tls.crt"]).not_valid_after_utc
        if expires_at - now > RENEWAL and stored["tls.key"] and stored["ca.crt"]:
            return stored
        earlier = stored["tls.crt"]
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN=headroom {now:%F %H%M%S}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(_PEM)
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"tls.crt": certificate, "tls.key": private, "ca.crt": certificate + earlier}


class SelfSigned:
    """Keeps the Secret, the webhook's configuration and this replica's files in step."""

    def __init__(self, settings: WebhookSettings) -> None:
        name, namespace = settings.self_signed, settings.pod_namespace
        self._settings, self._host = settings, f"{name}.{namespace}.svc"
        self._secret = f"api/v1/namespaces/{namespace}/secrets/{name}"
        self._configuration = (
            f"apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{name}.{namespace}"
        )
        self._trusted: Mapping[str, bytes] | None = None
        self.is_ready = False

    async def check(self) -> None:
        """Renew the certificate if it is due, and have it trusted. It is served from the check after that."""
        async with connect_to_kubernetes() as api:
            secret = await api.get(self._secret)
            stored = {key: b64decode(text) for key, text in (secret.get("data") or {}).items()}
            if (data := renewed(stored, self._host, datetime.now(UTC))) is not stored:
                encoded = {key: b64encode(each).decode() for key, each in data.items()}
                if not await api.amend(self._secret, secret, {"data": encoded}):
                    return  # The other replica was first.
            configuration = await api.get(self._configuration)
            bundle = b64encode(data["ca.crt"]).decode()
            clients = [each["clientConfig"] for each in configuration["webhooks"]]
            if any(each.get("caBundle") != bundle for each in clients):
                for each in clients:
                    each["caBundle"] = bundle
                if not await api.amend(
                    self._configuration, configuration, {"webhooks": configuration["webhooks"]}
                ):
                    return
        if data == self._trusted or not self.is_ready:
            self._settings.key_file.write_bytes(data["tls.key"])
            self._settings.cert_file.write_bytes(data["tls.crt"])
        self._trusted, self.is_ready = data, True
