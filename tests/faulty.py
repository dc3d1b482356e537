"""Running a command in a process of its own, where a real signal or a real failed write can reach it."""

import io
import os
import re
import resource
import signal as signals
import sys
from importlib import import_module
from pathlib import Path

# Imported once by the server that forks each process.
PRELOAD = [
    "probekit.cli",
    "probekit.studies.stages",
    "probekit.reports",
    "probekit.probes.stages",
    "nnsight",
    "transformers.models.llama.modeling_llama",
]


def kind_of_file(path):
    """A name without its keys and its model: `shards/3fa2-90bc.safetensors` is `shards/-.safetensors`."""
    return re.sub(r"[0-9a-f]{10,}|sandbagger|twin|(?<=-)\w+(?=\.svg)", "", "/".join(Path(path).parts[-2:]))


def run(arguments, logs, signal=None, spared=(), only="", largest_file=None):
    """`signal` is sent just before a file gets its name, at the first whose kind holds `only` and is not `spared`."""
    assert import_module("huggingface_hub.constants").ENDPOINT.startswith("http://127.0.0.1:")
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(logs / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    signals.signal(signals.SIGINT, signals.default_int_handler)  # A background job starts with it ignored.
    replace = Path.replace

    def signal_then_replace(scratch, path):
        if signal and only in kind_of_file(path) and kind_of_file(path) not in spared:
            (logs / "kind").write_text(kind_of_file(path))
            os.kill(os.getpid(), signal)
        return replace(scratch, path)

    Path.replace = signal_then_replace
    sys.stderr, sys.dont_write_bytecode = io.StringIO(), True  # Neither may meet the limit.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file or limits[0], limits[1]))
    try:
        import_module("probekit.cli").main(list(map(str, arguments)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        os.write(2, sys.stderr.getvalue().encode())
        sys.stderr = sys.__stderr__
