"""A loopback server for the subset of the Cloud Storage JSON API that gcsfs and Orbax use."""

import base64
import contextlib
import datetime
import hashlib
import itertools
import json
import re
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

_BUCKET_NAME = "bucket"
_RESUME_INCOMPLETE = 308  # Cloud Storage's status for a partial resumable upload.


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def handle_expect_100(self):
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def _respond(self, status, body=b"", headers=()):
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _respond_with_error(self, status):
        self._respond(status, {"error": {"code": status, "message": status.phrase}})

    def _dispatch_request(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match = re.search(rf"/b/{_BUCKET_NAME}(?P<objects>/o)?/?(?P<name>.*)", url.path)
        if not match:
            is_private = "/b/private" in url.path
            self._respond_with_error(
                HTTPStatus.UNAUTHORIZED if is_private else HTTPStatus.NOT_FOUND
            )
            return
        with self.server.lock:
            if url.path.startswith("/upload"):
                self._handle_upload(query, body)
            elif not match["objects"]:
                self._respond(HTTPStatus.OK, {"name": _BUCKET_NAME, "kind": "storage#bucket"})
            elif match["name"]:
                self._handle_object_request(unquote(match["name"]), query)
            else:
                self._list_objects(query)

    do_GET = do_POST = do_PUT = do_DELETE = _dispatch_request

    def _list_objects(self, query):
        prefix = query.get("prefix", "")
        items, prefixes = [], set()
        for name, (_, metadata) in sorted(self.server.objects.items()):
            if not name.startswith(prefix):
                continue
            directory, separator, _ = name.removeprefix(prefix).partition("/")
            if separator and "delimiter" in query:
                prefixes.add(f"{prefix}{directory}/")
            else:
                items.append(metadata)
        listing = {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}
        self._respond(HTTPStatus.OK, listing)

    def _handle_object_request(self, name, query):
        if name not in self.server.objects:
            self._respond_with_error(HTTPStatus.NOT_FOUND)
            return
        contents, metadata = self.server.objects[name]
        generation = metadata["generation"]
        if query.get("ifGenerationMatch", generation) != generation:
            self._respond_with_error(HTTPStatus.PRECONDITION_FAILED)
        elif query.get("ifGenerationNotMatch") == generation:
            self._respond(HTTPStatus.NOT_MODIFIED)
        elif self.command == "DELETE":
            del self.server.objects[name]
            self._respond(HTTPStatus.NO_CONTENT)
        elif query.get("alt") == "media":
            self._send_contents(contents, generation)
        else:
            self._respond(HTTPStatus.OK, metadata)

    def _send_contents(self, contents, generation):
        headers = {"x-goog-generation": generation}
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not byte_range:
            self._respond(HTTPStatus.OK, contents, headers)
            return
        start = int(byte_range[1])
        end = min(int(byte_range[2] or len(contents)), len(contents) - 1)
        headers["Content-Range"] = f"bytes {start}-{end}/{len(contents)}"
        self._respond(HTTPStatus.PARTIAL_CONTENT, contents[start : end + 1], headers)

    def _handle_upload(self, query, body):
        if query.get("uploadType") == "multipart":
            boundary = body.strip().split(b"\n", 1)[0].strip()
            _, metadata_part, contents_part, _ = body.split(boundary)
            name = json.loads(metadata_part.partition(b"\n\n")[2])["name"]
            self._commit_upload(name, contents_part.partition(b"\n\n")[2][:-1], query)
        elif query.get("uploadType") == "resumable":
            upload_id = str(next(self.server.id_counter))
            self.server.uploads[upload_id] = json.loads(body)["name"], bytearray()
            location = (
                f"{self.server.url}/upload/storage/v1/b/{_BUCKET_NAME}/o?upload_id={upload_id}"
            )
            self._respond(HTTPStatus.OK, headers={"Location": location})
        elif "upload_id" in query:
            name, buffer = self.server.uploads[query["upload_id"]]
            buffer.extend(body)
            if self.headers.get("Content-Range", "").endswith("/*"):
                self._respond(_RESUME_INCOMPLETE, headers={"Range": f"bytes=0-{len(buffer) - 1}"})
            else:
                self._commit_upload(name, bytes(buffer), query)
        else:
            self._commit_upload(query.get("name"), body, query)

    def _commit_upload(self, name, contents, query):
        generation = "0"  # The generation of an object that does not exist.
        if name in self.server.objects:
            _, metadata = self.server.objects[name]
            generation = metadata["generation"]
        if query.get("ifGenerationMatch", generation) != generation:
            self._respond_with_error(HTTPStatus.PRECONDITION_FAILED)
        else:
            self._respond(HTTPStatus.OK, self.server.put_object(name, contents))


class BucketServer(ThreadingHTTPServer):
    """Serves `gs://bucket` from memory, and denies access to `gs://private`.

    Attributes:
      url: The server's base URL.
      objects: The (contents, metadata) of each object, by name.
      uploads: The (object name, buffer) of each resumable upload, by ID.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.uploads = {}
        self.lock = threading.Lock()
        self.id_counter = itertools.count(1)

    def put_object(self, name, contents):
        """Stores an object and returns its metadata."""
        timestamp = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        metadata = {
            "kind": "storage#object",
            "bucket": _BUCKET_NAME,
            "name": name,
            "size": str(len(contents)),
            "generation": str(next(self.id_counter)),
            "updated": timestamp,
            "timeCreated": timestamp,
            "md5Hash": base64.b64encode(hashlib.md5(contents).digest()).decode(),
        }
        self.objects[name] = contents, metadata
        return metadata

    def get_client_environment(self, temp_directory):
        """Returns variables that direct all clients here and disable credential discovery."""
        address = self.url.removeprefix("http://")
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "GCE_METADATA_HOST": address,
            "GCE_METADATA_ROOT": address,
            "GCE_METADATA_IP": address,
            "NO_GCE_CHECK": "true",
            "GCSFS_NO_TELEMETRY": "true",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "FSSPEC_GCS_TOKEN": "anon",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": str(temp_directory / "missing_credentials.json"),
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "TENSORSTORE_GCS_HTTP_VERSION": "v1",
        }


@contextlib.contextmanager
def serve_bucket():
    """Runs a `BucketServer` on a background thread and yields it."""
    with BucketServer() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
