"""KEDA's port, over TLS."""

import shutil
from pathlib import Path

import grpc

from aggregator.keda.server import SERVICE
from tests.support.certificates import SERVER_NAME, Certificates


def is_served(aggregator, ca=None, pair=()):
    address, options = f"127.0.0.1:{aggregator.grpc_port}", [("grpc.enable_http_proxy", 0)]
    if ca:
        credentials = grpc.ssl_channel_credentials(
            *(Path(each).read_bytes() for each in (ca, *reversed(pair)))
        )
        channel = grpc.secure_channel(
            address, credentials, [*options, ("grpc.ssl_target_name_override", SERVER_NAME)]
        )
    else:
        channel = grpc.insecure_channel(address, options)
    with channel:
        return channel.unary_unary(f"/{SERVICE}/GetMetricSpec").future(b"", timeout=20).exception() is None


def test_only_a_client_of_the_ca_is_served_and_certificates_rotate(stage):
    old, new = (Certificates.made_in(stage.folder / name) for name in ("old", "new"))
    live = Path(shutil.copytree(stage.folder / "old", stage.folder / "live"))
    server = f"--grpc-cert-file={live}/server.pem", f"--grpc-key-file={live}/server.key"
    one_way = stage.aggregator(*server).ready()
    mutual = stage.aggregator(*server, f"--grpc-client-ca-file={live}/ca.pem").ready()

    assert [is_served(one_way), is_served(one_way, old.ca)] == [False, True]
    assert [is_served(mutual, old.ca, pair) for pair in ((), new.client, old.client)] == [False, False, True]

    shutil.copy(new.server[0], live)  # Its key has not come yet.
    assert is_served(mutual, old.ca, old.client)
    shutil.copytree(stage.folder / "new", live, dirs_exist_ok=True)
    assert [is_served(mutual, new.ca, pair) for pair in (old.client, new.client)] == [False, True]
