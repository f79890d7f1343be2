"""Finds the GGUF file for a local model, downloading and converting it the first time."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import filelock
import huggingface_hub

from planstream.scheduler.errors import ModelError

PREFERRED = ("q4_k_m", "q4_0", "q5_k_m", "q8_0")


def gguf_for(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(
                    f"{source} is not a GGUF file. For safetensors, give the folder that holds them."
                )
        return path.resolve()
    if path.is_dir():
        changed = max((file.stat().st_mtime_ns for file in path.glob("*.safetensors")), default=0)
        return _cached(f"{path.resolve().name}-{changed:x}", lambda target: _convert(path.joinpath, target))
    hub = re.fullmatch(r"(\w[\w.-]*/[\w.-]+(?<!\.gguf))(?:/(.+\.gguf))?", source)
    if not hub:
        raise ModelError(
            f"there is no file or folder {source}, and it is not a repository name such as OWNER/NAME."
        )
    return _cached(
        source.removesuffix(".gguf").replace("/", "--"), lambda target: _fetch(hub[1], hub[2], target)
    )


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PLANSTREAM_CACHE") or shared / "planstream")


def _cached(name: str, make: Callable[[Path], None]) -> Path:
    """The file appears whole or not at all, however many processes want it, and whichever is killed."""
    target = cache_folder() / f"{name}.gguf"
    if target.exists():
        return target
    partial = target.with_suffix(".partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(target.with_suffix(".lock")):
            try:
                if not target.exists():
                    partial.unlink(missing_ok=True)
                    make(partial)
                    partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(
            f"cannot prepare {target}: {error}. PLANSTREAM_CACHE chooses another folder."
        ) from error
    return target


def _fetch(repository: str, file: str | None, target: Path) -> None:
    def download(name: str) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except Exception as error:
            raise ModelError(
                f"cannot download {name} from {repository} ({type(error).__name__}). Check the name and the "
                "network, set HF_TOKEN if it is gated, or give the path of a GGUF file."
            ) from error

    print(f"Fetching {repository}. This happens once.", file=sys.stderr)
    file = file or _published_gguf(repository)
    if file is None:
        _convert(download, target)
    else:
        target.symlink_to(download(file))


def _published_gguf(repository: str) -> str | None:
    try:
        names = huggingface_hub.list_repo_files(repository)
    except Exception:
        return None  # some mirrors serve files but no listing
    whole = [name for name in names if name.endswith(".gguf") and not re.search(r"mmproj|-of-\d+", name)]
    preferred = [name for kind in PREFERRED for name in whole if kind in name.lower()]
    return next(iter(preferred + whole), None)


def _convert(fetch: Callable[[str], Path], target: Path) -> None:
    from planstream.models.convert import check_supported, convert

    def read(name: str) -> dict[str, object]:
        if not (path := fetch(name)).is_file():
            raise ModelError(f"{path.parent} has no {name}, so it is not a model that can be converted.")
        return dict(json.loads(path.read_text(encoding="utf-8")))

    config, tokenizer = read("config.json"), read("tokenizer.json")
    check_supported(config, tokenizer)  # before the large download
    convert(config, tokenizer, read("tokenizer_config.json"), fetch("model.safetensors"), target)
