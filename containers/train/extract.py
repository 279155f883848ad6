"""Serve a target's hidden states through transformers, as vLLM's extraction serves them.

A completion request with token ids is answered with the path of a safetensors file that holds
`token_ids` and `hidden_states` [tokens, layers, hidden size]. Layer i is the input of decoder
layer i, and the number of layers stands for the last one's output, before the final norm.
"""

import argparse
import json
import socketserver
import threading
import traceback
import uuid
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM


class Target:
    def __init__(self, folder, layers, trust_remote_code):
        self.device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        dtype = torch.float32 if self.device == "cpu" else "auto"
        model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, trust_remote_code=trust_remote_code
        )
        self.decoder = model.get_decoder().to(self.device).eval()
        self.layers, self.seen, self.turn = layers, {}, threading.Lock()
        # Hooks, because `output_hidden_states` gives the last state after the norm.
        for index, layer in enumerate(self.decoder.layers):
            if index in layers:
                layer.register_forward_pre_hook(self._keep_input(index), with_kwargs=True)
        layer.register_forward_hook(self._keep_output(index + 1))

    def _keep_input(self, index):
        def hook(module, args, kwargs):
            self.seen[index] = (args[0] if args else kwargs["hidden_states"]).clone()

        return hook

    def _keep_output(self, index):
        def hook(module, args, output):
            self.seen[index] = output[0] if isinstance(output, tuple) else output

        return hook

    def states(self, token_ids):
        with self.turn, torch.inference_mode():
            self.decoder(input_ids=token_ids[None].to(self.device), use_cache=False)
            stacked = torch.stack([self.seen[index][0] for index in self.layers], dim=1)
            return stacked.to("cpu", torch.bfloat16)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):  # /health and /v1/models
        self.reply({"object": "list", "data": [{"id": self.server.name, "object": "model"}]})

    def do_POST(self):
        try:
            prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
            token_ids = torch.tensor(prompt)
            file = self.server.output / f"{uuid.uuid4().hex}.safetensors"
            states = self.server.target.states(token_ids)
            save_file({"token_ids": token_ids, "hidden_states": states}, file)
        except Exception as failure:
            traceback.print_exc()
            return self.reply({"error": {"message": f"{type(failure).__name__}: {failure}"}}, 500)
        choice = {"index": 0, "text": "", "finish_reason": "length", "prompt_token_ids": prompt}
        place = {"hidden_states_path": str(file)}
        return self.reply({"choices": [choice], "kv_transfer_params": place})


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 256


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--layers", type=int, nargs="+", required=True)
    parser.add_argument("--uds", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--trust-remote-code", action="store_true")
    given = parser.parse_args()
    target = Target(given.model, given.layers, given.trust_remote_code)
    server = Server(given.uds, Handler)
    server.name, server.target, server.output = given.model, target, given.output
    server.serve_forever()


if __name__ == "__main__":
    main()
