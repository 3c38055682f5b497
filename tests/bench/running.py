"""`evaluate` and `calibrate`, beside native builds of llama-perplexity and llama-imatrix."""

import json
import shutil
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from bench.harness import Bench, race, remove, timed
from support import corpus, llama_cpp, models
from support.daemon import Daemon

TOKENS, WINDOW, THREADS = 8192, 512, 2
ROUNDS = 2
GB = 1e9


def native_tool(name: str) -> Path:
    """Linked to the libraries that pip built for llama-cpp-python."""
    program, source = llama_cpp.FOLDER / f"native/llama-{name}", llama_cpp.FOLDER / "source"
    libraries = Path(sysconfig.get_path("platlib"), "lib")
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        command = ["g++", "-std=c++17", "-O3", "-march=native", "-pthread", "-o", program]
        command += [
            f"-I{source / each}" for each in ("include", "ggml/include", "common", "vendor", "src")
        ]
        command += [*(source / "tools" / name).glob("*.cpp"), f"-L{libraries}"]
        command += [f"-Wl,--disable-new-dtags,-rpath,{libraries}"]
        subprocess.run([*command, "-lllama-common", "-lllama", "-lggml", "-lggml-base"], check=True)
    return program


def run_tool(name: str, *arguments: object) -> None:
    command = [native_tool(name), "-t", THREADS, *arguments]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def save_text(bench: Bench) -> Path:
    text = bench.folder / "text.txt"
    text.write_text(corpus.verses("gen1:1-25:34"))
    return text


def running(bench: Bench) -> None:
    if not (model := bench.real_model):
        return
    text = save_text(bench)
    names = ("bf16.gguf", "q4.gguf", "logits", "theirs.gguf", "ours.gguf", "ours.safetensors")
    plain, small, logits, theirs, ours, moments = paths = [bench.folder / name for name in names]
    on_text = ["-m", plain, "-f", text, "-c", WINDOW, "--chunks", TOKENS // WINDOW]
    options = ["--text", text, "--tokens", TOKENS]
    narrow = ["--block", 256, "--sensitivity-tokens", 0]
    for tool in ("perplexity", "imatrix"):
        native_tool(tool)

    def two_runs() -> None:
        run_tool("perplexity", *on_text, "--kl-divergence-base", logits)
        run_tool("perplexity", "-m", small, "--kl-divergence-base", logits, "--kl-divergence")

    with Daemon(bench.folder, python=sys.executable) as daemon:
        daemon.run("compress", model, plain, "--codec", "bf16")
        daemon.run("compress", model, small, "--codec", "q4_k_m")
        cache = daemon.state / "cache"

        def evaluation(runtime: str) -> None:
            daemon.run("evaluate", model, small, *options, "--runtime", runtime)

        best = race(
            ROUNDS,
            two_runs=timed(two_runs, logits),
            native=timed(lambda: evaluation("native"), cache),
            reference=timed(lambda: evaluation("reference"), cache),
            again=timed(lambda: evaluation("reference")),
            imatrix=timed(lambda: run_tool("imatrix", *on_text, "-o", theirs), theirs),
            no_ppl=timed(lambda: run_tool("imatrix", *on_text, "-o", theirs, "--no-ppl"), theirs),
            squares=timed(lambda: daemon.run("calibrate", model, ours, *options), ours),
            moments=timed(
                lambda: daemon.run("calibrate", model, moments, *options, *narrow), moments
            ),
        )
        disks = [
            ("evaluate", cache, logits),
            ("calibrate to .gguf", ours, theirs),
            ("calibrate with moments", moments, theirs),
        ]
        for what, own, peer in disks:
            figures = f"{size_of(own) / 1e6:.1f} MB, llama.cpp {size_of(peer) / 1e6:.1f} MB"
            bench.report(f"{what}, disk", figures, size_of(own) / size_of(peer))

    for what, own, peer in (
        ("evaluate by layer, time over llama-perplexity's", "reference", "two_runs"),
        ("evaluate in llama.cpp, time over llama-perplexity's", "native", "two_runs"),
        ("a second candidate, time over the first's", "again", "reference"),
        ("calibrate to .gguf, time over llama-imatrix's", "squares", "imatrix"),
        ("the same, with its --no-ppl", "squares", "no_ppl"),
        ("calibrate with moments, time over llama-imatrix's", "moments", "imatrix"),
    ):
        bench.report(what, f"{best[own]:.1f} s, {best[peer]:.1f} s", best[own] / best[peer])
    for path in paths:
        remove(path)


def save_large_model(folder: Path, tokenizer: Path) -> None:
    """Two billion weights, with an embedding that is four times any layer."""
    hidden, inner, layers, vocabulary = 2048, 8192, 29, 128256
    shapes = {
        f"self_attn.{name}_proj": (hidden if name in "qo" else 512, hidden) for name in "qkvo"
    }
    shapes |= {
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    layer = {
        name: models.gaussian(*shape, seed=at) for at, (name, shape) in enumerate(shapes.items())
    }
    ones = np.ones(hidden, models.BF16)
    layer |= {"input_layernorm": ones, "post_attention_layernorm": ones}
    tensors = {
        f"model.layers.{at}.{name}.weight": layer[name] for at in range(layers) for name in layer
    }
    tensors |= {
        "model.embed_tokens.weight": models.gaussian(vocabulary, hidden),
        "model.norm.weight": ones,
    }
    shutil.copytree(tokenizer, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    models.save(folder / "model.safetensors", tensors, {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    config |= {"vocab_size": vocabulary, "num_attention_heads": 32, "num_key_value_heads": 8}
    (folder / "config.json").write_text(json.dumps(config))


def peak_memory_of(daemon: Daemon, *command: object) -> int:
    """Of the daemon and its runner together."""
    job, peak = daemon.run(*command, "--detach").stdout.strip(), 0
    while daemon.json("show", job)["state"] in ("queued", "running"):
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError, IndexError):
                if f"PPid:\t{daemon.process.pid}\n" in (text := status.read_text()):
                    peak = max(peak, int(text.split("VmHWM:")[1].split()[0]) * 1024)
        time.sleep(0.1)
    daemon.run("wait", job)
    return peak + daemon.peak_memory()


def running_memory(bench: Bench) -> None:
    if not bench.real_model:
        return
    large, small, output = (bench.folder / name for name in ("large", "large.gguf", "calibration"))
    save_large_model(large, bench.real_model)
    options = ["--text", save_text(bench), "--tokens", 2048]
    with Daemon(bench.folder, python=sys.executable) as daemon:
        daemon.run("compress", large, small, "--codec", "q8_0", "--plain")
        for command in (
            ["evaluate", large, small, "--runtime", "reference"],
            ["calibrate", large, output],
        ):
            peak = peak_memory_of(daemon, *command, *options)
            figures = f"a model of {size_of(large) / GB:.2f} GB, and 2,048 tokens"
            bench.report(f"{command[0]}, peak GB", figures, peak / GB)
    for path in (large, small, output):
        remove(path)
