"""The proxy's bounds on time and memory."""

CHUNK_BYTES = 64 * 1024
HEAD_BYTES = 64 * 1024  # of a request's or response's headers, or of a TLS ClientHello
HANDSHAKE_SECONDS = 30.0  # to send either of those, or to connect
IDLE_SECONDS = 300.0
LINGER_SECONDS = 2.0
