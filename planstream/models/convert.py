"""Converts a model of a few small families from safetensors to a quantised GGUF file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tqdm import tqdm

from planstream.scheduler.errors import ModelError

Json = dict[str, Any]

LARGE_BYTES = 2_000_000_000  # larger weights go to 4 bits, for speed. Smaller ones would not survive it.


@dataclass(frozen=True, slots=True)
class Family:
    """What llama.cpp must be told of a kind of model. All of these lay their tensors out as Llama does.

    Attributes:
        splitters: The steps of its pre-tokenizer, which tell it from other models of the same architecture.
        pre_tokenizer: llama.cpp's name for those steps.
    """

    architecture: gguf.MODEL_ARCH
    splitters: tuple[str, ...]
    pre_tokenizer: str


FAMILIES = {  # by `model_type`
    "llama": Family(gguf.MODEL_ARCH.LLAMA, ("Digits", "ByteLevel"), "smollm"),
    "smollm3": Family(gguf.MODEL_ARCH.SMOLLM3, ("Split", "ByteLevel"), "smaug-bpe"),
    "granite": Family(gguf.MODEL_ARCH.GRANITE, ("ByteLevel",), "refact"),
}


def family_of(config: Json, tokenizer: Json) -> Family:
    whole = tokenizer.get("pre_tokenizer") or {}
    steps = whole.get("pretokenizers", [whole])
    family = FAMILIES.get(config.get("model_type", ""))
    if not family or config.get("rope_scaling") or tuple(s.get("type") for s in steps) != family.splitters:
        raise ModelError(
            "only models of the SmolLM family and Granite 3 can be converted from safetensors. "
            "For any other, give a GGUF file, or a repository that has one."
        )
    return family


def convert(
    config: Json, tokenizer: Json, template: str | None, shards: Sequence[Path], target: Path
) -> None:
    family = family_of(config, tokenizer)
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture])
    heads = config["num_attention_heads"]
    shared_heads = config.get("num_key_value_heads") or heads
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_theta", 10_000))
    if family.architecture is gguf.MODEL_ARCH.GRANITE:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    writer.add_tokenizer_pre(family.pre_tokenizer)
    _add_tokenizer(writer, config, tokenizer)
    if template:  # llama.cpp falls back on ChatML, which SmolLM uses
        writer.add_chat_template(template)

    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    kinds = gguf.GGMLQuantizationType
    large = sum(shard.stat().st_size for shard in shards) > LARGE_BYTES
    stored = [tensor for shard in shards for tensor in _stored_in(shard)]
    for name, entry, data in tqdm(stored, desc="Converting to GGUF", unit=" tensors", mininterval=1):
        tensor = _as_float32(data, entry["dtype"]).reshape(entry["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows together, where the original pairs the two halves.
            count = heads if "q_proj" in name else shared_heads
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        kind = kinds.F32 if tensor.ndim == 1 else kinds.Q4_0 if large and ".layers." in name else kinds.Q8_0
        if renamed := names.get_name(name, try_suffixes=(".weight", ".bias")):
            writer.add_tensor(renamed, gguf.quantize(tensor, kind), raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    texts = {i: text for text, i in tokenizer["model"]["vocab"].items()} | {
        i: t["content"] for i, t in added.items()
    }
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([texts.get(i, f"[PAD{i}]") for i in ids])
    special = {i for i, token in added.items() if token["special"]}
    writer.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in ids])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _stored_in(shard: Path) -> Iterator[tuple[str, Json, Any]]:
    """Each tensor's name, header entry and bytes. numpy has no bfloat16, which rules out `safetensors`."""
    try:
        raw = np.memmap(shard, mode="r")
        start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        header = json.loads(raw[8:start].tobytes())
    except ValueError as error:
        raise ModelError(f"{shard} is not a safetensors file. Download it again.") from error
    header.pop("__metadata__", None)
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        if start + end > len(raw):
            raise ModelError(f"{shard} is cut short. Download it again.")
        yield name, entry, raw[start + begin : start + end]


def _as_float32(data: Any, dtype: str) -> Any:
    if dtype == "BF16":  # the upper half of a float32
        return np.asarray((data.view("<u2").astype(np.uint32) << 16).view(np.float32))
    if dtype not in ("F16", "F32"):
        raise ModelError(f"weights of type {dtype} cannot be converted. Give the unquantised model.")
    return np.asarray(data.view("<f2" if dtype == "F16" else "<f4").astype(np.float32))
