"""As much of S3 as rowvault uses for small files, on loopback. It can drop a connection or garble an upload.

The suite has moto, which is more faithful, and takes ten times as long over a request as rowvault does.
"""

import hashlib
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

NAME = "campaign"


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


MISSING = Reply(404, b"<Error><Code>NoSuchKey</Code></Error>")


def tag(content: bytes) -> dict[str, str]:
    return {"ETag": f'"{hashlib.md5(content).hexdigest()}"', "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}


def listed(key: str, content: bytes) -> str:
    facts = f"<Size>{len(content)}</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
    return f"<Contents><Key>{key}</Key>{facts}</Contents>"


class Bucket:
    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}
        self.lock = threading.Lock()
        # One for each of the next requests, which gets no answer. It says whether that is carried out all the same.
        self.drops: list[Callable[[], bool]] = []
        # One for each of the next uploads of rows, which is stored as it says and reported as a success.
        self.garbles: list[Callable[[bytes], bytes]] = []
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *request: Handler(self, *request))
        self.server.socket.listen(128)
        threading.Thread(target=self.server.serve_forever, args=[0.1], daemon=True).start()

    def settings(self) -> str:
        """With an endpoint and keys, so that the client looks nowhere else."""
        return f"""
            url = "s3://{NAME}/archive"
            endpoint = "http://127.0.0.1:{self.server.server_port}"
            region = "us-east-1"
            access_key_id = "campaign"
            secret_access_key = "campaign-secret"
        """

    def files(self) -> dict[str, bytes]:
        with self.lock:
            return {key.removeprefix("archive/"): content for key, content in self.objects.items()}

    def heal(self) -> None:
        with self.lock:
            self.drops.clear()
            self.garbles.clear()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    def serve(self, verb: str, target: str, headers: Message, body: bytes) -> Reply | None:
        with self.lock:
            if not self.drops:
                return self._answer(verb, target, headers, body)
            if self.drops.pop()():
                self._answer(verb, target, headers, body)
            return None

    def _answer(self, verb: str, target: str, headers: Message, body: bytes) -> Reply:
        url, objects = urlsplit(target), self.objects
        key, query = unquote(url.path).removeprefix(f"/{NAME}").lstrip("/"), parse_qs(url.query, True)
        if verb == "GET" and "list-type" in query:
            found = (listed(key, objects[key]) for key in sorted(objects) if key.startswith(query["prefix"][0]))
            return Reply(200, f"<ListBucketResult>{''.join(found)}</ListBucketResult>".encode())
        if verb == "POST" and "delete" in query:
            keys = re.findall("<Key>(.*?)</Key>", body.decode())
            self.objects = {key: content for key, content in objects.items() if key not in keys}
            deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
            return Reply(200, f"<DeleteResult>{deleted}</DeleteResult>".encode())
        if verb == "PUT" and not query:
            return self._put(key, headers, body)
        if verb in ("GET", "HEAD") and not query:
            return self._get(objects[key], headers["Range"]) if key in objects else MISSING
        return Reply(400, b"<Error><Code>NotImplemented</Code></Error>")

    def _put(self, key: str, headers: Message, body: bytes) -> Reply:
        if headers["If-None-Match"] and key in self.objects:
            return Reply(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        if source := unquote(headers["x-amz-copy-source"] or "").lstrip("/").removeprefix(f"{NAME}/"):
            if source not in self.objects:
                return MISSING
            self.objects[key] = self.objects[source]
            return Reply(200, b"<CopyObjectResult></CopyObjectResult>")
        self.objects[key] = self.garbles.pop()(body) if self.garbles and body.startswith(b"PAR1") else body
        return Reply(200, headers=tag(body))

    def _get(self, content: bytes, wanted: str | None) -> Reply:
        if not wanted:
            return Reply(200, content, tag(content))
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        if not (piece := content[first : last + 1]):
            return Reply(416, b"<Error><Code>InvalidRange</Code></Error>")
        return Reply(
            206, piece, tag(content) | {"Content-Range": f"bytes {first}-{first + len(piece) - 1}/{len(content)}"}
        )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, bucket: Bucket, *request: Any) -> None:
        self.bucket = bucket
        # Clients are killed all the time.
        with suppress(ConnectionError):
            super().__init__(*request)

    def respond(self) -> None:
        length = int(self.headers["Content-Length"] or 0)
        body = self.rfile.read(length)
        # Of an upload that breaks off, nothing is stored.
        reply = self.bucket.serve(self.command, self.path, self.headers, body) if len(body) == length else None
        if not reply:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "Content-Length": str(len(reply.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond
