"""ZeroMQ messages, sockets and the subscriber client."""
