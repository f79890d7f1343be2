"""Finds the GGUF file for a local model, downloading and converting it the first time."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import huggingface_hub

from planstream.scheduler.errors import ModelError

PREFERRED = ("q4_k_m", "q4_0", "q5_k_m", "q8_0")
_SPLIT = re.compile(r"-\d{5}-of-(?P<count>(?!0{5})\d{5})\.gguf$")


def gguf_for(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(
                    f"{source} is not a GGUF file. For safetensors, give the folder that holds them."
                )
        return _first_part(path)
    if path.is_dir():
        changed = max((file.stat().st_mtime_ns for file in path.glob("*.safetensors")), default=0)
        name = f"{path.resolve().name}-{changed:x}"
        return _cached(name, lambda target: _convert(source, lambda name, **_: path / name, target))
    hub = re.fullmatch(r"(\w[\w.-]*/[\w.-]+(?<!\.gguf))(?:/(.+\.gguf))?", source)
    if not hub:
        raise ModelError(
            f"there is no file or folder {source}, and it is not a repository name such as OWNER/NAME."
        )
    name = source.removesuffix(".gguf").replace("/", "--")
    cached = _cached(name, lambda target: _fetch(hub[1], hub[2], target))
    if cached.is_symlink() and _SPLIT.search(cached.readlink().name):
        return _first_part(cached.readlink())
    return cached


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


def _parts_of(name: str) -> list[str]:
    """The names of all the files of a split GGUF, given any of them. A whole file is its own only part."""
    split = _SPLIT.search(name)
    if not split:
        return [name]
    count = split["count"]
    return [f"{name[: split.start()]}-{i:05}-of-{count}.gguf" for i in range(1, int(count) + 1)]


def _first_part(path: Path) -> Path:
    """llama.cpp finds the other parts by the name of the first, so its link, if it is one, must stay."""
    parts = [path.absolute().with_name(name) for name in _parts_of(path.name)]
    if missing := [part.name for part in parts if not part.is_file()]:
        raise ModelError(f"{path} is one part of a model. Put {', '.join(missing)} beside it.")
    return parts[0] if len(parts) > 1 else path.resolve()


def _fetch(repository: str, file: str | None, target: Path) -> None:
    def download(name: str, *, optional: bool = False) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except Exception as error:
            if optional and _is_absent(error):
                return None
            raise ModelError(
                f"cannot download {name} from {repository} ({type(error).__name__}). Check the name and the "
                "network, set HF_TOKEN if it is gated, or give the path of a GGUF file."
            ) from error

    print(f"Fetching {repository}. This happens once.", file=sys.stderr)
    file = file or _published_gguf(repository)
    if file is None:
        _convert(repository, download, target)
    else:
        first, *_ = [download(part) for part in _parts_of(file)]
        target.symlink_to(str(first))


def _is_absent(error: Exception) -> bool:
    """A dropped connection must not pass for a missing file, or the model would be kept without it."""
    status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
    return status in (403, 404)  # some mirrors answer 403 for a file that they lack


def _published_gguf(repository: str) -> str | None:
    try:
        names = huggingface_hub.list_repo_files(repository)
    except Exception:
        return None  # some mirrors serve files but no listing
    models = [name for name in names if name.endswith(".gguf") and "mmproj" not in name]
    models.sort(key=lambda name: len(_parts_of(name)))
    preferred = [name for kind in PREFERRED for name in models if kind in name.lower()]
    return next(iter(preferred + models), None)


def _convert(source: str, fetch: Callable[..., Path | None], target: Path) -> None:
    from planstream.models.convert import convert, family_of

    def found(name: str) -> Path | None:
        path = fetch(name, optional=True)
        return path if path and path.is_file() else None

    def required(name: str) -> Path:
        if not ((path := fetch(name)) and path.is_file()):
            raise ModelError(f"{source} has no {name}, so it is not a model that can be converted.")
        return path

    def read(path: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_text(encoding="utf-8-sig")))
        except (ValueError, TypeError) as error:
            raise ModelError(f"{path} is not a JSON object: {error}. Download it again.") from error

    config, tokenizer = read(required("config.json")), read(required("tokenizer.json"))
    family_of(config, tokenizer)  # refuses another kind before the large download
    template = read(required("tokenizer_config.json")).get("chat_template")
    if not template and (file := found("chat_template.jinja")):
        template = file.read_text(encoding="utf-8-sig")
    names = ["model.safetensors"]
    if index := found("model.safetensors.index.json"):
        names = sorted(set(read(index).get("weight_map", {}).values()))
        if not names:
            raise ModelError(f"{index} has no weight_map. Download it again.")
    convert(config, tokenizer, template, [required(name) for name in names], target)
