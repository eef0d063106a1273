"""Runs one turn of a real agent against a mock of its model's API. Start it in a new network namespace.

It reads `{"argv", "calls"}` on stdin. The mock answers with each of the tool calls in turn, then with text.
It prints the agent's exit code and output, and the requests that the mock saw.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8080
_SET_FLAGS, _UP = 0x8914, 1


def anthropic(call, number):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def responses(call, number):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call and isinstance(call["input"], str):
        item = {"type": "custom_tool_call", "call_id": f"call_{number}", **call}
    elif call:
        item = {"type": "function_call", "call_id": f"call_{number}", "name": call["name"]}
        item["arguments"] = json.dumps(call["input"])
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}"}},
    ]


def gemini(call, number):
    part = {"functionCall": {"name": call["name"], "args": call["input"]}} if call else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


APIS = {"/messages": anthropic, "/responses": responses, ":streamGenerateContent": gemini}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        api = next((api for end, api in APIS.items() if self.path.partition("?")[0].endswith(end)), None)
        if not api:
            self.send_error(404)
            return
        server = self.server
        server.requests.append(json.loads(body))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(server.calls.pop(0) if server.calls else None, len(server.requests)):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


def main():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    job = json.load(sys.stdin)
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    server.calls, server.requests = job["calls"], []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    done = subprocess.run(job["argv"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    result = {"code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    json.dump(result | {"requests": server.requests}, sys.stdout)


if __name__ == "__main__":
    main()
