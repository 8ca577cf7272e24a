"""What the aggregator needs from a broker, and Redis, RabbitMQ and SQS behind that.

A new broker is a folder here whose `broker.py` returns a `protocols.Broker`, or for Celery's workers a
`kombu_format.CeleryBroker`. `aggregator/kinds.py` opens it.
"""
