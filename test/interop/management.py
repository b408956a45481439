"""A small client of the management API, for scenarios."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection

from support import HOST, PATIENCE


def request(broker, method, path, body=None, login="guest:guest"):
    """Returns the status and the text of the answer. A body that is not bytes is sent as JSON."""
    headers = {"Authorization": "Basic " + base64.b64encode(login.encode()).decode(),
               "Content-Type": "application/json"}
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body)
    with closing(HTTPConnection(HOST, broker.http_port, timeout=PATIENCE)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def api(broker, method, path, body=None, login="guest:guest"):
    """Calls /api/PATH, which must succeed, and returns what it answered."""
    status, text = request(broker, method, f"/api/{path}", body, login)
    assert status < 300, f"{method} {path} gave {status}: {text}"
    return json.loads(text) if text else None
