"""The `http` port: metrics, health and the live page. It changes nothing."""

import ipaddress
import logging
import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamdet.config.operations import HttpConfig
from streamdet.reporting import metrics
from streamdet.reporting.report import asset
from streamdet.reporting.status import Board

RETRY = 5.0  # seconds between attempts at a port that is taken
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
_ASSETS = {
    "/": ("text/html", ["live.html"]),
    "/live.css": ("text/css", ["plot.css", "report.css", "live.css"]),
    "/live.js": ("text/javascript", ["plot.js", "live.js"]),
}

log = logging.getLogger(__name__)


class _Answer(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


class Server:
    """Keeps trying for a port that is taken, so one of a machine's workers always has it."""

    def __init__(self, settings: HttpConfig, board: Board) -> None:
        self._settings, self._board = settings, board
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        if self._settings.port:
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _serve(self) -> None:
        host, port, warned = self._settings.host, self._settings.port, False
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        while not self._closed.is_set():
            try:
                listener = _Listener(host, port, self._board)
            except (OSError, UnicodeError) as error:
                if not warned:
                    advice = "Give each worker on a machine its own http.port"
                    log.warning("no status page at %s for now: %s. %s", address, error, advice)
                warned = True
                self._closed.wait(RETRY)
                continue
            log.info("the status page is at http://%s/", address)
            with listener:
                while not self._closed.is_set():
                    listener.handle_request()


class _Listener(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size, timeout = 64, 0.5

    def __init__(self, host: str, port: int, board: Board) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.board, self.registry = board, metrics.registry(board)
        self.local = ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # that would be a client that went away
            log.exception("an HTTP request failed")


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    timeout = 10
    server_version, sys_version = "streamdet", ""

    def do_GET(self) -> None:
        try:
            answer = self._answer()
        except ValueError:
            answer = _Answer(b"bad request\n", status=HTTPStatus.BAD_REQUEST)
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(answer.body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes would fill the log."""

    def _answer(self) -> _Answer:
        board, url = self.server.board, urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        match url.path:
            case "/metrics":
                return _Answer(generate_latest(self.server.registry), CONTENT_TYPE_LATEST)
            case "/healthz":
                return _probe(board.healthy, "stuck")
            case "/readyz":
                return _probe(board.ready, "busy" if board.phase == "running" else board.phase)
            case _ if self.server.local and not _names_an_address(self.headers.get("Host", "")):
                return _Answer(b"ask for localhost\n", status=HTTPStatus.FORBIDDEN)
            case "/status":
                return _json(board.summary(query.get("search", "")))
            case "/series" if board.layout:
                after = int(query.get("after", 0))
                return _json(board.recent.series(query.get("key", ""), after, board.layout))
            case path if path in _ASSETS:
                content_type, names = _ASSETS[path]
                return _Answer(
                    "".join(map(asset, names)).encode(), f"{content_type}; charset=utf-8"
                )
        return _Answer(b"not found\n", status=HTTPStatus.NOT_FOUND)


def _probe(good: bool, reason: str) -> _Answer:
    failure = _Answer(f"{reason}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
    return _Answer(b"ok\n") if good else failure


def _json(content: Any) -> _Answer:
    return _Answer(msgspec.json.encode(content), "application/json")


def _names_an_address(host: str) -> bool:
    """A web site could point its own name at loopback, and read the page through a browser."""
    name = urlsplit(f"//{host}").hostname or "localhost"
    try:
        return name == "localhost" or ipaddress.ip_address(name) is not None
    except ValueError:
        return False
