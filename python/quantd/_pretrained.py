"""`from_pretrained` and `load_tokenizer`: transformers' objects from a model of any format."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from quantd._checkpoint import Checkpoint, resolve_class
from quantd._errors import Error
from quantd._frameworks import import_extra
from quantd._model import Base

HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/[\w.-]+)")
HUB_URI = re.compile(
    r"hf://(?!(?:datasets|spaces|kernels|buckets)/)(?:models/)?"
    r"(?P<repository>\w[\w.-]*(?:/[\w.-]+)?)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)
HUB_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")
HUB_WEIGHTS = ("*.qz", "*.hct", "*.safetensors")
HUB_FILES = (*HUB_WEIGHTS, "*.json", "*.txt", "*.model", "*.jinja")
# These choose among kinds of file, which quantd tells by their content.
IGNORED = ("use_safetensors", "weights_only", "trust_remote_code")
# transformers' own, which a config would otherwise take for its settings.
MODEL_OPTIONS = ("dtype", "torch_dtype", "quantization_config")


def locate(name: str | os.PathLike[str], options: dict[str, Any]) -> Path:
    """Takes from `options` those that say where the model is."""
    hub_options = {key: options.pop(key) for key in HUB_OPTIONS if key in options}
    subfolder, gguf_file = options.pop("subfolder", ""), options.pop("gguf_file", None) or ""
    on_hub = HUB_NAME.fullmatch(name) if isinstance(name, str) else None
    if on_hub and os.path.exists(on_hub["owner"]):
        on_hub = None
    if isinstance(name, str) and name.startswith("hf://"):
        on_hub = HUB_URI.fullmatch(name)
        if not on_hub:
            raise Error(f"{name}: name a model, as in hf://ORG/NAME", "invalid_request")
        if on_hub["revision"]:
            hub_options["revision"] = unquote(on_hub["revision"])
        path = on_hub["path"] or ""
        if path.endswith((".gguf", ".qz", ".safetensors")):
            gguf_file = path
        else:
            subfolder = os.path.join(path, subfolder)
    if on_hub:
        # The other parts of a split GGUF differ only in their number.
        parts = re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(gguf_file))
        wanted = [os.path.join(subfolder, each) for each in ([parts] if parts else HUB_FILES)]
        download = import_extra("huggingface_hub").snapshot_download
        name = download(on_hub["repository"], allow_patterns=wanted, **hub_options)
        # Most repositories that have PyTorch files have the same weights as safetensors too.
        if not parts and not any(map(list, map(Path(name, subfolder).rglob, HUB_WEIGHTS))):
            wanted.append(os.path.join(subfolder, "pytorch_model*.bin"))
            name = download(on_hub["repository"], allow_patterns=wanted, **hub_options)
    return Path(name, subfolder, gguf_file)


@contextmanager
def one_weight_at_a_time() -> Iterator[None]:
    """transformers 5 would cast all experts ahead of stacking them, and malloc keep that memory."""
    switch = "HF_DEACTIVATE_ASYNC_LOAD"
    was_set = switch in os.environ
    os.environ.setdefault(switch, "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(switch, None)


def from_pretrained(
    path: str | os.PathLike[str],
    model_class: Any = None,
    *,
    config: Any = None,
    threads: int | None = None,
    base: Base = None,
    **options: Any,
) -> Any:
    """A transformers model from a file, a folder or a repository of any format that quantd reads.

    It has the weights of the model's decompressed copy, though no such copy is made. `model_class`
    is a class such as `AutoModelForCausalLM`, and by default the one that the config names. The
    other arguments are those of its own `from_pretrained`.
    """
    transformers = import_extra("transformers")
    if "state_dict" in options:
        raise Error("give a path or a state_dict, not both", "invalid_request")
    if options.get("offload_folder") and transformers.__version__.startswith("4."):
        raise Error(
            "transformers 4 offloads to disk only from its own files; "
            "upgrade it, or leave offload_folder out",
            "unsupported",
        )
    checkpoint = Checkpoint(locate(path, options), threads, base)
    weights = checkpoint.weights(options.pop("variant", None))
    for key in IGNORED:
        options.pop(key, None)
    model_options = {key: options.pop(key) for key in MODEL_OPTIONS if key in options}
    if config is None:
        config, options = checkpoint.config(**options)
    elif isinstance(config, str | os.PathLike):
        config, options = transformers.AutoConfig.from_pretrained(
            config, return_unused_kwargs=True, trust_remote_code=False, **options
        )
    model_class, config = resolve_class(model_class or checkpoint.model_class(config), config)
    with one_weight_at_a_time():
        loaded = model_class.from_pretrained(
            None, config=config, state_dict=weights, **options | model_options
        )
    model = loaded[0] if options.get("output_loading_info") else loaded
    model.name_or_path = model.config.name_or_path = os.fspath(path)
    if model.can_generate() and options.get("generation_config") is None:
        model.generation_config = checkpoint.generation_config() or model.generation_config
    return loaded


def load_tokenizer(path: str | os.PathLike[str], *, base: Base = None, **options: Any) -> Any:
    """The tokenizer that goes with `from_pretrained`'s model. A GGUF's is made from its keys."""
    return Checkpoint(locate(path, options), base=base).tokenizer(**options)
