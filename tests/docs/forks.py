"""Runs `vitalward` and `python` for the manual's shell, each in a fork of one process that has
made the imports and loaded the kernels. A fork reaches only the ports in its environment's PORTS.
"""

import gc
import json
import os
import runpy
import signal
import socket
import socketserver
import sys
import traceback
import weakref
from importlib import import_module

# What stands on the shell's PATH under both names.
CLIENT = """#!{python} -IS
import json, os, signal, socket, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
server = socket.socket(socket.AF_UNIX)
server.connect({address!r})
socket.send_fds(server, [b"."], [0, 1, 2])
job = [sys.argv, os.getcwd(), dict(os.environ), os.getpgrp()]
server.sendall(json.dumps(job).encode() + b"\\n")
sys.exit(int(server.recv(9) or 70))
"""
STRAYED = "not one of the test's servers"
_IMPORTS = "edfio", "pandas", "wfdb", "vitalward.daemon.service", "vitalward.pipeline.replay"


def _confine(ports):
    bound = weakref.WeakSet()  # paho wakes its own thread through a port that it has just bound

    def check(event, arguments):
        if event == "socket.getaddrinfo":
            host, port = arguments[0], 0
        elif event in ("socket.bind", "socket.connect", "socket.sendto"):
            if not isinstance(arguments[1], tuple):
                return
            host, port = arguments[1][:2]
        else:
            return
        if event == "socket.bind" and (host, port) == ("", 0):  # a client, before it connects
            return
        own = {0, *ports, *(one.getsockname()[1] for one in bound if one.fileno() >= 0)}
        if host != "127.0.0.1" or port not in own:
            print(f"{STRAYED}: {host}:{port}", file=sys.stderr)
            raise PermissionError(STRAYED)
        if event == "socket.bind" and not port:
            bound.add(arguments[0])

    sys.addaudithook(check)


def _run(program, *arguments):
    if program.endswith("python"):
        sys.argv = list(arguments)
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        sys.argv = ["vitalward", *arguments]
        import_module("vitalward.cli").main()


class _Fork(socketserver.StreamRequestHandler):
    def handle(self):
        for number, descriptor in enumerate(socket.recv_fds(self.request, 1, 3)[1]):
            os.dup2(descriptor, number)
        arguments, folder, environment, group = json.loads(self.rfile.readline())
        os.setpgid(0, group)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _confine({int(port) for port in environment["PORTS"].split()})
        status = 0
        try:
            _run(*arguments)
        except SystemExit as stop:
            status = stop.code or 0
        except Exception:
            traceback.print_exc()
            status = 1
        self.wfile.write(b"%d" % status)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    parent = os.getppid()

    def service_actions(self):
        super().service_actions()
        if os.getppid() != self.parent:
            sys.exit()


if __name__ == "__main__":
    from vitalward.daemon.warming import warm_up_all
    from vitalward.settings import load_settings

    for name in _IMPORTS:
        import_module(name)
    warm_up_all(load_settings(None)[1])
    gc.freeze()
    with _Server(sys.argv[1], _Fork) as server:
        print("ready")
        server.serve_forever()
