"""What the aggregator needs from a broker, and Redis and RabbitMQ behind that.

A new broker is a folder here whose `broker.py` returns a `protocols.Broker`. `aggregator/kinds.py` opens it.
"""
