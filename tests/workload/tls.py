"""A TLS server and its client. It prints the port and the time of each request, for each version."""
import socket
import ssl
import threading
import time


def queued_ns():
    """How long this thread has waited for a CPU."""
    with open("/proc/thread-self/schedstat") as counts:
        return int(counts.read().split()[1])


def serve(listener, context):
    with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
        while connection.recv(100):
            time.sleep(0.02)
            connection.sendall(bytes(40_000))
        connection.unwrap()


for name, version in [("tls12", ssl.TLSVersion.TLSv1_2), ("tls13", ssl.TLSVersion.TLSv1_3)]:
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile="cert.pem")
    server.load_cert_chain("cert.pem", "key.pem")
    server.maximum_version = version
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    thread = threading.Thread(target=serve, args=(listener, server))
    thread.start()
    plain = socket.create_connection(listener.getsockname(), timeout=120)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    times, least = [], []
    with client.wrap_socket(plain, server_hostname="localhost") as connection, connection.makefile("rb") as replies:
        for _ in range(15):
            before, start = queued_ns(), time.monotonic_ns()
            connection.sendall(b"a request")
            replies.read(40_000)
            times.append(time.monotonic_ns() - start)
            least.append(max(0, times[-1] - (queued_ns() - before)))
        connection.unwrap()
    thread.join()
    print(name, listener.getsockname()[1], *times)
    print(f"{name}-least", listener.getsockname()[1], *least)
