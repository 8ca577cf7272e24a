"""In KEDA's place: serves each namespace's HPA one metric, from the aggregator's gRPC service.

Its arguments are each namespace's trigger as JSON, and "mutual" for mutual TLS.
"""

import json
import ssl
import sys
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import grpc
from aiohttp import web

from aggregator.keda import externalscaler_pb2 as wire

API = "external.metrics.k8s.io/v1beta1"
TRIGGERS, SECRET = json.loads(sys.argv[1]), Path("/tls")
credentials = grpc.ssl_channel_credentials(
    *((SECRET / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt"))
)


@cache
def get_metrics_at(address):
    is_secure = "mutual" in sys.argv
    channel = (
        grpc.aio.secure_channel(address, credentials) if is_secure else grpc.aio.insecure_channel(address)
    )
    return channel.unary_unary(
        "/externalscaler.ExternalScaler/GetMetrics",
        wire.GetMetricsRequest.SerializeToString,
        wire.GetMetricsResponse.FromString,
    )


async def resources(_):
    return web.json_response(
        {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API, "resources": []}
    )


async def metric(request):
    metadata = TRIGGERS[namespace := request.match_info["namespace"]]
    ref = wire.ScaledObjectRef(namespace=namespace, name="worker", scalerMetadata=metadata)
    get_metrics = get_metrics_at(metadata["scalerAddress"])
    try:
        [answer] = (await get_metrics(wire.GetMetricsRequest(scaledObjectRef=ref), timeout=5)).metricValues
    except grpc.RpcError as error:
        print(error.details(), flush=True)
        return web.Response(status=503, text=error.details())
    item = {
        "metricName": request.match_info["metric"],
        "timestamp": f"{datetime.now(UTC):%FT%TZ}",
        "value": f"{int(answer.metricValueFloat * 1000)}m",
    }
    return web.json_response({"kind": "ExternalMetricValueList", "apiVersion": API, "items": [item]})


app = web.Application()
app.add_routes(
    [web.get(f"/apis/{API}", resources), web.get(f"/apis/{API}/namespaces/{{namespace}}/{{metric}}", metric)]
)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(SECRET / "tls.crt", SECRET / "tls.key")
web.run_app(app, port=8443, ssl_context=tls)
