"""A model of any format, as the config, tokenizer and weights that transformers takes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from quantd import _native
from quantd._errors import Error
from quantd._frameworks import DTYPE_NAMES, Torch, import_extra
from quantd._loading import Slice, dtype_of
from quantd._model import Base, Model, Tensor
from quantd._no_code import view_without_code, without_code

if TYPE_CHECKING:
    import torch

VARIANT = re.compile(r"(?:^|/)(?:pytorch_)?model\.(\w+)(?:-\d+-of-\d+)?\.(?:safetensors|bin)")
VOCABULARIES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
)


class Weight(Slice):
    """Stands in a state dict for a tensor, and is decoded when transformers takes it. So the dict
    holds nothing, and the model has the only copy."""

    def __init__(self, model: Model, tensor: Tensor, dtype: str) -> None:
        super().__init__(model, Torch("cpu"), tensor, dtype)
        library = import_extra("torch")
        self.name = tensor.name
        self.shape = library.Size(tensor.shape)
        self.dtype = getattr(library, DTYPE_NAMES[dtype])

    def numel(self) -> int:
        return self._tensor.elements

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def to(self, *arguments: Any, **options: Any) -> torch.Tensor:
        return self[...].to(*arguments, **options)


def resolve_class(model_class: Any, config: Any) -> tuple[Any, Any]:
    """An Auto class loads only from a path, so this makes its choice: a class, and the part of the
    config that is for it."""
    if (choices := getattr(model_class, "_model_mapping", None)) is not None:
        if type(config) not in choices:
            raise Error(
                f"{config.name_or_path}: {model_class.__name__} has no model of the type "
                f"{config.model_type!r}; give another class",
                "unsupported",
            )
        found = choices[type(config)]
        model_class = found[0] if isinstance(found, tuple | list) else found
    is_for_text = model_class.config_class is config.sub_configs.get("text_config")
    return model_class, config.get_text_config() if is_for_text else config


def tokenizer_in(folder: str, name: str, **options: Any) -> Any:
    # transformers 5 would make up an empty one.
    if not any(os.path.exists(os.path.join(folder, file)) for file in VOCABULARIES):
        raise Error(f"{name} has no tokenizer; copy the original model's files to it", "not_found")
    options["trust_remote_code"] = False
    tokenizer = import_extra("transformers").AutoTokenizer.from_pretrained(folder, **options)
    tokenizer.name_or_path = name
    return tokenizer


class Checkpoint:
    def __init__(
        self, path: str | os.PathLike[str], threads: int | None = None, base: Base = None
    ) -> None:
        self._transformers = import_extra("transformers")
        self._model = Model(path, _native.QUANTD_AS_CHECKPOINT, threads, base)
        self.path = self._model.path

    def weights(self, variant: str | None = None, exact: bool = False) -> dict[str, Weight]:
        """They have the dtypes that `qctl decompress` writes. With `exact`, floats are float32, and
        dequantized values are not rounded."""
        weights = {}
        for name, tensor in self._model.by_name(self._main_tensors(variant)).items():
            dtype = dtype_of(tensor, "F32") if exact else tensor.source_dtype
            weights[name] = Weight(self._model, tensor, dtype if dtype in DTYPE_NAMES else "F32")
        return weights

    def _main_tensors(self, variant: str | None) -> list[Tensor]:
        folders = {tensor.folder for tensor in self._model.tensors}
        if len(folders) > 1 and "" not in folders:
            raise Error(
                f"{self.path} has several models, in {', '.join(sorted(folders))}; "
                "choose one with subfolder=",
                "invalid_request",
            )
        by_variant: dict[str | None, list[Tensor]] = {}
        for tensor in self._model.tensors:
            if len(folders) == 1 or not tensor.folder:
                marked = VARIANT.search(tensor.file)
                by_variant.setdefault(marked[1] if marked else None, []).append(tensor)
        if variant is None and len(by_variant) == 1:
            return by_variant.popitem()[1]
        if variant not in by_variant:
            raise Error(
                f"{self.path} has no weights of the variant {variant!r}; "
                f"give variant= one of {list(by_variant)}",
                "no_match",
            )
        return by_variant[variant]

    def _settings(self, name: str) -> dict[str, Any]:
        try:
            text = self._model.checkpoint_file(name)
            settings: dict[str, Any] = json.loads(text, object_hook=without_code)
        except ValueError as error:
            raise Error(
                f"{self.path}: {name}: {error}; mend it, or download it again", "corrupt"
            ) from None
        return settings

    @contextmanager
    def _staged(self, *names: str) -> Iterator[str]:
        """transformers reads settings only from files."""
        with TemporaryDirectory(prefix="quantd-") as folder:
            for name in names:
                Path(folder, name).write_text(json.dumps(self._settings(name)))
            yield folder

    def config(self, **changes: Any) -> tuple[Any, dict[str, Any]]:
        """Also gives those of `changes` that are not settings."""
        model_type = self._settings("config.json").get("model_type")
        if model_type not in self._transformers.CONFIG_MAPPING:
            raise Error(
                f"{self.path}: transformers {self._transformers.__version__} does not know the "
                f"model type {model_type!r}, and quantd runs no code from a model's folder; "
                "upgrade transformers, or give config= and model_class=",
                "unsupported",
            )
        with self._staged("config.json") as folder:
            config, unused = self._transformers.AutoConfig.from_pretrained(
                folder, return_unused_kwargs=True, trust_remote_code=False, **changes
            )
        config.name_or_path = self.path
        return config, {key: value for key, value in unused.items() if key in changes}

    def generation_config(self) -> Any:
        """None if the model has none."""
        try:
            with self._staged("generation_config.json") as folder:
                return self._transformers.GenerationConfig.from_pretrained(folder)
        except Error as error:
            if error.code != "not_found":
                raise
            return None

    def tokenizer(self, **options: Any) -> Any:
        with self._tokenizer_files() as folder:
            return tokenizer_in(folder, self.path, **options | {"config": self.config()[0]})

    def tokenizer_as_saved(self) -> Any:
        """That of tokenizer.json, whose steps transformers 5 may replace; or None."""
        with self._tokenizer_files() as folder:
            file = os.path.join(folder, "tokenizer.json")
            if not os.path.exists(file):
                return None
            return self._transformers.PreTrainedTokenizerFast(tokenizer_file=file)

    def _tokenizer_files(self) -> AbstractContextManager[str]:
        if directory := self._model.checkpoint_directory():
            return view_without_code(directory)
        return self._staged("tokenizer.json", "tokenizer_config.json")

    def model_class(self, config: Any) -> Any:
        """The class that saved the model, or else its language model, or else its base."""
        transformers = self._transformers
        for name in config.architectures or ():
            named = getattr(transformers, str(name), None)
            if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
                return named
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        if is_causal and not is_encoder:
            return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        return transformers.AutoModel
