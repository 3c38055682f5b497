"""Prints the share of each parser's lines that its fuzzer's corpus reaches.

Usage: reach.py BUILD CORPORA [FUZZER]...; BUILD has clang's source-based coverage.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# By fuzzer and parser, the files whose lines count. Some of them also hold the format's writer.
PARSERS = {
    "safetensors": {
        "safetensors": "lib/formats/safetensors/read.c lib/formats/safetensors/metadata.c",
        "calibrations": "workers/calibration/calibration.c workers/calibration/factors.c",
    },
    "pytorch": {
        "pickles": "lib/formats/pytorch/pickle.c lib/formats/pytorch/state.c",
        "PyTorch's containers and storages": "lib/formats/pytorch/zip.c "
        "lib/formats/pytorch/legacy.c lib/formats/pytorch/parse.c lib/formats/pytorch/input.c "
        "lib/formats/pytorch/storages.c",
    },
    "gguf": {
        "GGUF": "lib/formats/gguf/header.c lib/formats/gguf/read.c",
        "a GGUF's settings": "lib/formats/gguf/config.c lib/formats/gguf/family.c "
        "lib/formats/gguf/rope.c",
        "a GGUF's tokenizer": "lib/formats/gguf/tokenizer_read.c",
        "importance matrices, in both forms": "workers/importance/imatrix.c",
    },
    "hct": {
        "HCT": "lib/formats/hct/header.c lib/formats/hct/blocks.c lib/formats/hct/fragment.c "
        "lib/formats/hct/decode.c lib/formats/hct/*_read.c",
    },
    "qz": {
        "the index of a `.qz`": "lib/formats/qz/read.c",
        "a delta's links and bases": "lib/deltas/*.c",
        "the delta codec": "lib/codecs/delta.c lib/codecs/delta_cells.c",
        "the lossless codecs": "lib/codecs/lossless.c lib/codecs/lossless_fast.c "
        "lib/codecs/plane.c",
        "the trellis decoders": "lib/codecs/trellis/decode.c",
    },
    "directory": {
        "`config.json` and pooling": "lib/model/config.c lib/model/pooling.c",
        "quantization configs and schemes": "lib/schemes/**/*.c",
        "indexes of shards": "lib/formats/safetensors/shard_index.c lib/formats/pytorch/folder.c "
        "lib/model/split.c",
        "manifests": "lib/model/manifest.c",
        "HCT's side files": "lib/formats/hct/side_file.c lib/formats/hct/find.c",
        "model cards and names": "workers/targets/llama_cpp/card.c "
        "workers/targets/llama_cpp/model_id.c workers/targets/llama_cpp/sampling.c",
    },
    "tokenizer": {
        "tokenizers": "lib/model/tokenizer_folder.c lib/model/tokenizer_sources.c "
        "lib/model/tokenizer_steps.c",
        "vocabularies": "lib/model/vocabulary*.c",
    },
    "adapter": {
        "adapters' configs": "lib/adapters/settings.c lib/adapters/patterns.c",
        "adapters' tensors": "lib/adapters/adapter.c lib/adapters/slots.c lib/adapters/merge.c",
    },
    "journal": {
        "journals and range scans": "workers/run/journal.c workers/run/range_scan.c",
        "the parts' files": "workers/parts/parts.c workers/parts/gather.c workers/parts/spool.c",
        "the runner's lines": "workers/runner/child.c",
    },
    "yaml": {
        "YAML": "common/yaml_tree.c",
        "the daemon's settings": "config/*.c",
        "recipes, name maps and architecture files": "client/job/recipe.c client/job/name_map.c "
        "client/job/architecture.c",
        "batch files and `hf://` names": "client/batch/file.c client/batch/step.c "
        "client/batch/names.c client/core/hub.c",
    },
    "protocol": {
        "an architecture's rules": "lib/architectures/validate.c",
        "JSON": "common/json_read.c common/json_tree.c",
        "requests and job options": "daemon/rpc/call.c daemon/methods/params.c common/options.c "
        "workers/plan/request.c daemon/methods/batch.c daemon/methods/job_row.c",
    },
}


def lines_by_file(program: Path, corpus: Path) -> dict[Path, dict]:
    with tempfile.TemporaryDirectory() as folder:
        raw, merged = Path(folder, "raw"), Path(folder, "merged")
        environment = os.environ | {"LLVM_PROFILE_FILE": str(raw)}
        replay = [program, "-runs=0", corpus]
        subprocess.run(replay, env=environment, cwd=folder, check=True, capture_output=True)
        subprocess.run(["llvm-profdata", "merge", "-sparse", raw, "-o", merged], check=True)
        export = ["llvm-cov", "export", "-summary-only", "-instr-profile", merged, program]
        files = json.loads(subprocess.check_output(export))["data"][0]["files"]
    return {Path(file["filename"]).resolve(): file["summary"]["lines"] for file in files}


def files_of(patterns: str) -> list[Path]:
    matches = [sorted(ROOT.glob(pattern)) for pattern in patterns.split()]
    assert all(matches), f"a file among {patterns} is gone"
    return [file for files in matches for file in files]


def main(build: Path, corpora: Path, fuzzers: list[str]) -> None:
    print("| Parser | Fuzzer | Lines | Reached |\n|---|---|---:|---:|")
    for fuzzer in fuzzers or PARSERS:
        lines = lines_by_file(build / f"tests/fuzz/fuzz-{fuzzer}", corpora / fuzzer)
        for parser, patterns in PARSERS[fuzzer].items():
            total = sum(lines[file]["count"] for file in files_of(patterns))
            reached = sum(lines[file]["covered"] for file in files_of(patterns))
            print(f"| {parser} | `{fuzzer}` | {total:,} | {100 * reached // total}% |", flush=True)


main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
