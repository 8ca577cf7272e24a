"""RabbitMQ as the broker. It gives counts, and no message is ever taken from a task queue."""
