"""Serves a directory on the listening socket that is its standard input.

Usage: origin.py DIRECTORY [CERTIFICATE KEY]

It prints `connection` on each accept, and `request METHOD PATH` before each answer.
"""

import os
import socket
import ssl
import sys
import threading
from http.server import SimpleHTTPRequestHandler

directory, *identity = sys.argv[1:]
if identity:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*identity)


def note(line):
    os.write(1, f"{line}\n".encode())


class Handler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        note(f"request {self.command} {self.path}")

    def log_message(self, *_):
        pass


def serve(connection, peer):
    try:
        if identity:
            connection = tls.wrap_socket(connection, server_side=True)
        Handler(connection, peer, None, directory=directory)
    except OSError:
        pass  # The client hung up, as the lab's control does.
    finally:
        connection.close()


listener = socket.socket(fileno=0)
while True:
    accepted = listener.accept()
    note("connection")
    threading.Thread(target=serve, args=accepted).start()
