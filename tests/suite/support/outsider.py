"""DuckDB, pyarrow and an S3 server on loopback, for the suite.

Answers each line [function, arguments...] with a line of JSON, and ends when its input does.
"""

import functools
import json
import logging
import os
import pathlib
import shutil
import sys
import threading
import time

import duckdb

database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
database.execute("SET TimeZone = 'UTC'")
faults = {}
requests = {}
lock = threading.Lock()


def query(sql):
    return database.sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({sql})").fetchall()


def arrow(path):
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    return {
        "rows": file.read().num_rows,
        "types": {field.name: str(field.type) for field in file.schema_arrow},
        "codec": file.metadata.row_group(0).column(0).compression,
        "description": json.loads(file.metadata.metadata[b"rowvault"]),
    }


@functools.cache
def server():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server
    from werkzeug.wrappers import Request, Response

    s3 = create_backend_app("s3")

    def app(environ, start):
        request = Request(environ)
        bucket = request.path.split("/")[1]
        verb = "COPY" if "x-amz-copy-source" in request.headers else request.method
        line = f"{verb} {request.full_path}"
        # moto is not safe for several threads.
        with lock:
            requests.setdefault(bucket, []).append(f"{line} {request.headers.get('x-amz-server-side-encryption', '')}")
            fault = faults.get(bucket)
            strikes = fault and fault["times"] > 0 and verb == fault["verb"] and fault["path"] in line
            if strikes:
                fault["times"] -= 1
            if strikes and not fault["lands"]:
                request.get_data()
            else:
                response = Response.from_app(s3, environ, buffered=True)
        if strikes:
            time.sleep(fault["delay"])
            response = Response("<Error><Code>InternalError</Code></Error>", status=fault["status"])
        return response(environ, start)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listener = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{listener.port}"


def backend():
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


def endpoint(bucket):
    url = server()
    with lock:
        if bucket not in backend().buckets:
            backend().create_bucket(bucket, "us-east-1")
    return url


def download(bucket, folder):
    """Makes the folder a copy of the bucket's prefix `archive`."""
    endpoint(bucket)
    shutil.rmtree(pathlib.Path(folder, "archive"), ignore_errors=True)
    with lock:
        for name, key in backend().get_bucket(bucket).keys.items():
            path = pathlib.Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(key.value)


def replace(bucket, name, content):
    with lock:
        if content is None:
            backend().delete_object(bucket, name)
        else:
            backend().put_object(bucket, name, bytes.fromhex(content))


def fail(bucket, fault):
    """Gives how many strikes the last fault had left."""
    with lock:
        left = (faults.get(bucket) or {}).get("times", 0)
        faults[bucket] = fault
    return left


def seen(bucket):
    with lock:
        return requests.pop(bucket, [])


for line in sys.stdin:
    name, *arguments = json.loads(line)
    try:
        answer = {"ok": globals()[name](*arguments)}
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer), flush=True)
os._exit(0)
