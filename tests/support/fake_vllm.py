"""A stand-in for `vllm serve`, steered through the folder in FAKE_VLLM. See `FakeVllm`."""

import argparse
import base64
import json
import os
import socketserver
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

FOLDER = Path(os.environ["FAKE_VLLM"])


def record(name, **fields):
    with (FOLDER / name).open("a", encoding="utf-8") as file:
        file.write(json.dumps(fields) + "\n")


def behaviour():
    return json.loads((FOLDER / "behaviour.json").read_text("utf-8"))


def numbers_in(request):
    from tests.support.pictures import number_in

    return [
        number_in(base64.b64decode(part["image_url"]["url"].partition(",")[2]))
        for message in request["messages"]
        if isinstance(message["content"], list)
        for part in message["content"]
        if part["type"] == "image_url"
    ]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self.reply(200, {"object": "list", "data": [{"id": name} for name in self.server.names]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {os.environ['VLLM_API_KEY']}":
            return self.reply(401, {"error": "Unauthorized"})
        if request["model"] not in self.server.names:
            message = f"The model `{request['model']}` does not exist."
            return self.reply(404, {"error": {"message": message, "param": "model", "code": 404}})
        numbers, told = numbers_in(request), behaviour()
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        last = request.pop("messages")[-1]
        prefill = last["content"] if request.get("continue_final_message") else None
        record("requests.jsonl", numbers=numbers, gpus=gpus, prefill=prefill, **request)
        if prefill and prefill not in told["replies"]:
            return self.reply(400, {"error": {"message": "Cannot continue the message."}})
        if set(numbers) & set(told.get("poison", [])):
            os._exit(1)
        time.sleep(told.get("seconds", 0))
        text = f"A picture of number {' and '.join(map(str, numbers)) or 'none'}."
        text = told["replies"].get(prefill or "", text)
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 70, "completion_tokens": 8}
        return self.reply(200, {"model": request["model"], "choices": [choice], "usage": usage})


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--uds", required=True)
    parser.add_argument("--served-model-name", required=True)
    parser.add_argument("--lora-modules", type=json.loads)
    parser.add_argument("--max-model-len")
    options, _ = parser.parse_known_args()
    # Like vLLM's engine core, this child holds the GPU and survives its parent.
    child = subprocess.Popen(["sleep", "3600"])
    prefixes = ("CUDA_", "VLLM_", "TRITON_", "GLOO_")
    environment = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    record(
        "starts.jsonl",
        pid=os.getpid(),
        child=child.pid,
        supervisor=os.getppid(),
        model=options.model,
        gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
        arguments=sys.argv[1:],
        environment=environment,
    )
    while behaviour().get("loading"):
        time.sleep(0.02)
    if text := behaviour().get("failure"):
        sys.exit(text)
    if options.max_model_len != "auto" and (text := behaviour().get("refuse_length")):
        sys.exit(text)
    with Server(options.uds, Handler) as server:
        server.names = [options.served_model_name]
        if options.lora_modules:
            server.names.append(options.lora_modules["name"])
        server.serve_forever()
