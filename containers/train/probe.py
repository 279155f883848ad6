"""Print what this Python has for training, as one line of JSON."""

import json
from importlib.metadata import version

if __name__ == "__main__":
    found = {name: version(name) for name in ("speculators", "torch", "transformers")}

    import torch

    count = torch.accelerator.device_count() if torch.accelerator.is_available() else 0
    print(json.dumps({**found, "accelerators": count}))
