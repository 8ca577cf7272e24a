"""moto's server as a test's SQS, and a front for it that adds what moto lacks: lag, throttling and IAM."""

import json
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from botocore.exceptions import ClientError
from botocore.session import Session

from headroom.local.processes import LOOPBACK
from headroom.local.sqs import TRANSPORT_OPTIONS, sqs_url, start_sqs
from tests.support.relay import Relay


class SqsAccount:
    """Workers reach it through a relay, and aggregators through the front."""

    def __init__(self, processes):
        self.port = start_sqs(processes)
        self.endpoint = f"http://{LOOPBACK}:{self.port}"
        self.client = Session().create_client(
            "sqs", "us-east-1", endpoint_url=self.endpoint, aws_access_key_id="a", aws_secret_access_key="b"
        )
        self.relay, self.front = Relay(self.port), Front(self.port)
        self.stop, self.restart = self.relay.cut, self.relay.mend
        self.url, self.options = sqs_url(self.relay.port), dict(TRANSPORT_OPTIONS)
        self.config = {"broker_transport_options": self.options}

    @property
    def flags(self):
        return f"--broker-url={sqs_url(self.front.port)}", f"--transport-options={json.dumps(self.options)}"

    def close(self):
        for each in self.client, self.relay, self.front:
            each.close()

    def create(self, queue="celery", *, visibility_timeout=1800, most_receives=None):
        """With `most_receives`, it has the dead-letter queue `dead`, or `dead.fifo`. Returns its URL."""
        is_fifo = queue.endswith(".fifo")
        attributes = {"VisibilityTimeout": str(visibility_timeout)} | (
            {"FifoQueue": "true"} if is_fifo else {}
        )
        if most_receives:
            self.create(dead := "dead" + ".fifo" * is_fifo)
            policy = {
                "deadLetterTargetArn": self._attribute(dead, "QueueArn"),
                "maxReceiveCount": most_receives,
            }
            attributes["RedrivePolicy"] = json.dumps(policy)
        return self.client.create_queue(QueueName=queue, Attributes=attributes)["QueueUrl"]

    def queued(self, queue="celery"):
        return int(self._attribute(queue, "ApproximateNumberOfMessages"))

    def held(self, queue="celery"):
        return int(self._attribute(queue, "ApproximateNumberOfMessagesNotVisible"))

    def _attribute(self, queue, name):
        with suppress(ClientError):
            url = self.client.get_queue_url(QueueName=queue)["QueueUrl"]
            return self.client.get_queue_attributes(QueueUrl=url, AttributeNames=[name])["Attributes"][name]
        return 0


class Front(ThreadingHTTPServer):
    """Set `lag` to make the counts so many seconds late, and `errors` to answer actions with those codes."""

    def __init__(self, to_port):
        super().__init__((LOOPBACK, 0), _Handler)
        self.port, self.to_port = self.server_address[1], to_port
        self.lag, self.errors, self.calls, self.keys = 0, {}, Counter(), set()
        self._answers = defaultdict(list)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed in the middle of their calls."""

    def answer(self, headers, request):
        action = headers["X-Amz-Target"].rpartition(".")[2]
        self.calls[action] += 1
        self.keys.add(headers["Authorization"].partition("Credential=")[2].partition("/")[0])
        if code := self.errors.get(action):
            return 400, {}, json.dumps({"__type": f"com.amazonaws.sqs#{code}", "message": "no"}).encode()
        connection = HTTPConnection(LOOPBACK, self.to_port)
        try:
            connection.request("POST", "/", request, dict(headers))
            response = connection.getresponse()
            theirs = {
                name: value for name, value in response.getheaders() if name.lower().startswith("x-amz")
            }
            answer = response.status, theirs, response.read()
        finally:
            connection.close()
        if action != "GetQueueAttributes":
            return answer
        (answers := self._answers[request]).append((now := time.monotonic(), answer))
        return next((each for at, each in reversed(answers) if at <= now - self.lag), answers[0][1])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        status, headers, body = self.server.answer(self.headers, request)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
