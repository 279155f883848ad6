"""A fast stand-in for the trainer's Python, to test what specctl does around it.

It trains nothing: it leaves files where speculators does, and fails as script.json says.
"""

import json
import socketserver
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler
from pathlib import Path

HOME, ARGS = Path(sys.argv[1]), sys.argv[2:]
SCRIPT = json.loads((HOME / "script.json").read_text())


def flag(name, default=None):
    return ARGS[ARGS.index(name) + 1] if name in ARGS else default


def fetch_states(endpoint):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{endpoint}/states") as answer:
        return Path(answer.read().decode()).read_bytes()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        file = Path(flag("--output"), "one.safetensors")
        file.write_bytes(b"0123456789")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(file).encode())


def probe():
    versions = {"speculators": "0.9.0", "torch": "2.13.0", "transformers": "5.0.0"}
    print(json.dumps({**versions, "accelerators": SCRIPT.get("accelerators", 1)}))


def extract():
    socketserver.UnixStreamServer(flag("--uds"), Handler).serve_forever()


def prepare():
    Path(flag("--output")).mkdir()
    Path(flag("--output"), "rows").write_text(Path(flag("--data")).read_text())


def store():
    count = len(Path(flag("--preprocessed-data"), "rows").read_text().splitlines())
    for row in range(int(flag("--max-samples", count))):
        Path(flag("--output"), f"hs_{row}.safetensors").write_bytes(
            fetch_states(flag("--endpoint"))
        )


def save(folder, epoch):
    config = {
        "speculators_model_type": "eagle3",
        "speculators_config": {"algorithm": "eagle3", "verifier": {"name_or_path": "./models/x"}},
        "transformer_layer_config": {"hidden_size": SCRIPT.get("hidden", 64), "vocab_size": 50_000},
        "epoch": epoch,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "optimizer_state_dict.pt").touch()


def record(**entry):
    with Path(ARGS[1]).open("a") as metrics:
        metrics.write(f"{json.dumps(entry)}\n")


def state_of(saved, epoch):
    return saved / str(epoch) / "training_state.json"


def fit():
    saved = Path(flag("--save-path"))
    if "--dry-run" in ARGS:
        return save(saved, None)
    if flag("--on-missing") == "generate":
        fetch_states(flag("--vllm-endpoint"))
    first = max((int(folder.name) for folder in saved.glob("[0-9]*")), default=-1) + 1
    if first and json.loads(state_of(saved, first - 1).read_text())["local_step"]:
        first -= 1
        print(f"Resuming mid-epoch from epoch={first}")
    for epoch in range(first, int(flag("--epochs"))):
        if epoch == SCRIPT.get("quit_at"):
            return None
        save(saved / str(epoch), epoch)
        if epoch == SCRIPT.get("crash_at"):
            sys.exit("torch.OutOfMemoryError: CUDA out of memory")
        record(step=epoch, epoch=epoch, train={"loss": 8.0 - epoch})
        is_partial = epoch == SCRIPT.get("quit_within")
        state_of(saved, epoch).write_text(json.dumps({"local_step": 7 if is_partial else 0}))
        if is_partial or epoch == SCRIPT.get("quit_validating"):
            return None
        record(step=epoch + 1, epoch=epoch, val={"loss_epoch": 5 + abs(epoch - 1)})
        if epoch <= 1:
            (saved / "checkpoint_best").unlink(missing_ok=True)
            (saved / "checkpoint_best").symlink_to(str(epoch))
    return None


if __name__ == "__main__":
    name = ARGS[2] if ARGS[0] == "-m" else Path(ARGS[0]).stem
    with (HOME / "calls.jsonl").open("a") as calls:
        calls.write(json.dumps({"name": name, "argv": ARGS}) + "\n")
    {"prepare-data": prepare, "generate-offline-data": store, **globals()}[name]()
