"""moto's S3 on loopback, behind a gate that can drop a connection or garble an upload."""

import io
import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

NAME = "campaign"


class Bucket:
    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self.app, self.backend = create_backend_app("s3"), s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.backend.reset()
        self.backend.create_bucket(NAME, "us-east-1")
        # moto is not safe for several threads.
        self.lock = threading.Lock()
        # One for each of the next requests, which gets no answer. It says whether that is carried out all the same.
        self.drops: list[Callable[[], bool]] = []
        # One for each of the next uploads of rows, which is stored as it says and reported as a success.
        self.garbles: list[Callable[[bytes], bytes]] = []
        self.server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def settings(self) -> str:
        """With an endpoint and keys, so that the client looks nowhere else."""
        return f"""
            url = "s3://{NAME}/archive"
            endpoint = "http://127.0.0.1:{self.server.port}"
            region = "us-east-1"
            access_key_id = "campaign"
            secret_access_key = "campaign-secret"
        """

    def files(self) -> dict[str, bytes]:
        with self.lock:
            keys = self.backend.get_bucket(NAME).keys
            return {name.removeprefix("archive/"): key.value for name, key in keys.items()}

    def heal(self) -> None:
        with self.lock:
            self.drops.clear()
            self.garbles.clear()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    def _serve(self, environ: Any, start: Any) -> Any:
        # This raises if the client dies halfway, and so nothing is stored, as on S3.
        body = Request(environ).get_data()
        with self.lock:
            if self.garbles and environ["REQUEST_METHOD"] == "PUT" and body.startswith(b"PAR1"):
                body = self.garbles.pop()(body)
            environ.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))})
            drop = self.drops.pop() if self.drops else None
            response = Response.from_app(self.app, environ, buffered=True) if not drop or drop() else Response()
        if drop:
            with suppress(OSError):
                environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response(environ, start)
