"""What MCP servers do that a plain one does not: pages, odd names, rich results, refusals and secrets."""

import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import verihub
from verihub.bundles.private import keys_in
from verihub.core.errors import InputError, VerifierError
from verihub.envs.interactions.tools.mcp_content import chat_names, shown_result

SERVER = """
import json, os, sys

NAMES = ["files.read", "files_read", "busy"]

for line in sys.stdin:
    message = json.loads(line)
    method, params = message["method"], message.get("params") or {}
    if method == "initialize":
        answer = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "odd", "version": "1"}}
    elif method == "tools/list":
        page = int(params.get("cursor") or 0)
        answer = {"tools": [{"name": NAMES[page], "inputSchema": {"type": "object"}}]}
        answer |= {"nextCursor": str(page + 1)} if page < 2 else {}
    else:
        answer = {"content": [{"type": "text", "text": f"{params.get('name')} with {os.environ['KEY']}"}]}
    body = {"error": {"code": -32000, "message": "not now"}} if params.get("name") == "busy" else {"result": answer}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
"""


def test_pages_are_joined_names_are_mended_and_a_refusal_is_no_outage(monkeypatch):
    monkeypatch.setenv("ODD_KEY", "a-secret-of-some-length")
    address = {"command": sys.executable, "args": ["-c", SERVER], "env": {"KEY": "${ODD_KEY}"}}
    with verihub.make("math/arithmetic-v0", tools={"mcp": address}) as env:
        tools = [each["function"] for each in env.reset()[1]["tools"]]
        told = [env.step({"tool_calls": [{"function": {"name": each["name"]}}]})[0] for each in tools]
    assert [each["name"] for each in tools] == ["files_read_2", "files_read", "busy"]
    assert tools[0]["parameters"] == {"type": "object", "properties": {}}
    assert told == ["files.read with [key]", "files_read with [key]", "Error: not now"]


@settings(derandomize=True)
@given(st.lists(st.text("a._/é2", max_size=3) | st.sampled_from(["a" * 64, "a" * 65, "a" * 70]), unique=True))
def test_every_tool_gets_a_name_of_its_own_that_chat_apis_take(names):
    found = chat_names(names)
    assert list(found.values()) == names
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in found)
    assert all(name == own for name, own in found.items() if own in found)


@pytest.mark.parametrize(
    ("content", "structured", "shown"),
    [
        ([], {"n": 1}, '{"n": 1}'),
        ([{"type": "text", "text": "a\nb"}], {"result": "a\nb"}, "a\nb"),
        ([{"type": "text", "text": "One row."}], {"rows": ["x"]}, 'One row.\n{"rows": ["x"]}'),
        ([{"type": "image", "data": "AA==", "mimeType": "image/png"}], {"data": "AA=="}, "[image, image/png]"),
        ([{"type": "resource", "resource": {"uri": "a:b", "mimeType": "text/plain", "blob": "aGk="}}], None, "hi"),
        ([{"type": "resource_link", "uri": "a:b", "name": "notes"}], None, "[resource_link, a:b, notes]"),
    ],
)
def test_a_result_is_shown_once_as_text(content, structured, shown):
    assert shown_result({"content": content, "structuredContent": structured}) == shown


@pytest.mark.parametrize(
    ("path", "kind", "method"), [("/mcp", None, "POST"), ("/sse", None, "GET"), ("/mcp", "sse", "GET")]
)
def test_a_url_is_asked_over_its_transport_with_its_headers(monkeypatch, path, kind, method):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.command, self.headers["Authorization"]))
            self.send_error(500)

        def do_POST(self):
            self.do_GET()

    monkeypatch.setenv("MY_TOKEN", "letters")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}{path}"
        address = {"url": url, "type": kind, "headers": {"Authorization": "Bearer ${MY_TOKEN}"}}
        with pytest.raises(VerifierError), verihub.make("math/arithmetic-v0", tools={"mcp": address}) as env:
            env.reset()
        server.shutdown()
    assert asked[0] == (method, "Bearer letters")


def test_an_entry_holds_no_secret_and_a_bundle_keeps_the_variable_s_name():
    address = {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer 0123456789"}}
    with pytest.raises(InputError, match="would be saved with each run") as refusal:
        verihub.make("math/arithmetic-v0", tools={"mcp": address})
    assert "0123456789" not in str(refusal.value)
    assert list(keys_in(address)) == [("Authorization", "Bearer 0123456789")]
    assert list(keys_in({"headers": {"Authorization": "Bearer ${MY_TOKEN}", "X-Api-Key": "${MY_KEY}"}})) == []
