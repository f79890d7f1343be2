"""Converts a model of the SmolLM family from safetensors to a quantised GGUF file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tqdm import tqdm

from planstream.scheduler.errors import ModelError

Json = dict[str, Any]

LARGE_BYTES = 2_000_000_000  # larger weights go to 4 bits, for speed. Smaller ones would not survive it.


def check_supported(config: Json, tokenizer: Json) -> None:
    splitters = [step.get("type") for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())]
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or splitters != ["Digits", "ByteLevel"]
    ):
        raise ModelError(
            "only models of the SmolLM family can be converted from safetensors. "
            "For any other, give a GGUF file, or a repository that has one."
        )


def convert(config: Json, tokenizer: Json, chat: Json, weights: Path, target: Path) -> None:
    writer = gguf.GGUFWriter(target, "llama")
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
    _add_tokenizer(writer, config, tokenizer, chat)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    kinds = gguf.GGMLQuantizationType
    large = weights.stat().st_size > LARGE_BYTES
    for name, tensor in _tensors(weights):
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


def _add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json, chat: Json) -> None:
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    texts = {i: text for text, i in tokenizer["model"]["vocab"].items()} | {
        i: t["content"] for i, t in added.items()
    }
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([texts.get(i, f"[PAD{i}]") for i in ids])
    special = {i for i, token in added.items() if token["special"]}
    writer.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in ids])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if "chat_template" in chat:  # llama.cpp falls back on ChatML, which this family uses
        writer.add_chat_template(chat["chat_template"])


def _tensors(weights: Path) -> Iterator[tuple[str, Any]]:
    """Each tensor as float32. numpy has no bfloat16, which rules out the safetensors package."""
    raw = np.memmap(weights, mode="r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in tqdm(header.items(), desc="Converting to GGUF", unit=" tensors", mininterval=1):
        data = raw[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
        if entry["dtype"] == "BF16":  # the upper half of a float32
            values = (data.view("<u2").astype(np.uint32) << 16).view(np.float32)
        else:
            values = data.view({"F16": "<f2", "F32": "<f4"}[entry["dtype"]]).astype(np.float32)
        yield name, np.asarray(values).reshape(entry["shape"])
