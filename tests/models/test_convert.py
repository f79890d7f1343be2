"""Tiny models of each family, with random weights, are converted and then loaded by llama.cpp."""

import functools
import json
from contextlib import nullcontext
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

from planstream import Agent, ModelError
from planstream.models import LocalModel, Request, hub, local
from planstream.models.hub import gguf_for

WIDTH = 32
SPLITTERS = {
    "smollm3": {"type": "Sequence", "pretokenizers": [{"type": "Split"}, {"type": "ByteLevel"}]},
    "granite": {"type": "ByteLevel"},
}
MARKERS = {"smollm3": "<tool_call>", "granite": "<|tool_call|>"}
SCALES = {"attention_multiplier": 0.5, "embedding_multiplier": 12, "residual_multiplier": 0.25}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANSTREAM_CACHE", str(tmp_path / "cache"))


def save_shard(path, tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        raw = (tensor.view("<u4") >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def save_model(folder, family):
    """Laid out as the real one is: two shards, and the template in a file of its own or in the settings."""
    folder.mkdir()
    texts = [*bytes_to_unicode().values(), "ab", "<|end_of_text|>", MARKERS[family]]
    shapes = {"model.embed_tokens": (len(texts), WIDTH), "model.norm": (WIDTH,)}
    for part in ("q_proj", "k_proj", "v_proj", "o_proj"):
        shapes[f"model.layers.0.self_attn.{part}"] = (WIDTH, WIDTH)
    for part in ("gate_proj", "up_proj", "down_proj"):
        shapes[f"model.layers.0.mlp.{part}"] = (WIDTH, WIDTH)
    for part in ("input_layernorm", "post_attention_layernorm"):
        shapes[f"model.layers.0.{part}"] = (WIDTH,)
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.normal(size=shape).astype("<f4") for name, shape in shapes.items()}
    shard_of = {name: f"model-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_shard(folder / shard, {name: t for name, t in tensors.items() if shard_of[name] == shard})
    template = (
        "{% if enable_thinking %}Think. {% endif %}"
        f"{{% if tools %}}Call {{{{ tools[0].function.name }}}} after {MARKERS[family]}.{{% endif %}}"
        "{% for m in messages %}({{ m.role }}) {{ m.content }} {% endfor %}"
    )
    files = {
        "model.safetensors.index.json": {"weight_map": shard_of},
        "config.json": {
            "model_type": family,
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
            "max_position_embeddings": 512,
            "rms_norm_eps": 1e-5,
            "vocab_size": len(texts),
            "bos_token_id": 257,
            "eos_token_id": 257,
            **({**SCALES, "logits_scaling": 8} if family == "granite" else {}),
        },
        "tokenizer.json": {
            "pre_tokenizer": SPLITTERS[family],
            "added_tokens": [{"id": i, "content": texts[i], "special": True} for i in (257, 258)],
            "model": {"vocab": {text: i for i, text in enumerate(texts)}, "merges": [["a", "b"]]},
        },
        "tokenizer_config.json": {"chat_template": template} if family == "granite" else {},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    if family == "smollm3":
        (folder / "chat_template.jinja").write_text(template)
    return folder


async def reply_of(source):
    model = LocalModel(source, context=512, threads=1)
    request = Request([{"role": "user", "content": "Hi"}], schema={"enum": ["yes"]})
    return json.loads("".join([chunk async for chunk in model.stream(request) if isinstance(chunk, str)]))


@pytest.mark.parametrize("family", SPLITTERS)
async def test_a_sharded_model_is_converted_whole_and_runs(tmp_path, family):
    folder = save_model(tmp_path / "model", family)
    converted = gguf.GGUFReader(gguf_for(str(folder)))
    assert (converted.fields["general.architecture"].contents(), len(converted.tensors)) == (family, 11)
    if family == "granite":
        names = ("attention.scale", "embedding_scale", "residual_scale", "logit_scale")
        assert [converted.fields[f"granite.{name}"].contents() for name in names] == [0.5, 12, 0.25, 8]
    assert await reply_of(folder) == "yes"


@pytest.mark.parametrize(
    ("family", "call"),
    [
        ("smollm3", '<tool_call>\n{"name": "double", "arguments": {"n": 4}}\n</tool_call>'),
        ("granite", '<|tool_call|>[{"name": "double", "arguments": {"n": 4}}]'),
    ],
)
async def test_a_native_call_runs_and_goes_back_as_the_model_wrote_it(tmp_path, monkeypatch, family, call):
    """The server and its template are real. The replies are scripted, since random weights make no calls."""
    prompts, replies = [], [call, "It is 8."]

    async def chunks(reply):
        for character in reply:
            yield {"content": character}
        counts = {"tokens_evaluated": 1, "tokens_predicted": 1, "timings": {"cache_n": 0}}
        yield {"content": "", "stop": True, **counts}

    async def complete(client, prompt, options):
        prompts.append(prompt)
        return nullcontext(chunks(replies.pop(0)))

    def double(n: int) -> int:
        return 2 * n

    monkeypatch.setattr(local, "_complete", complete)
    model = LocalModel(save_model(tmp_path / "model", family), context=512, threads=1)
    result = await Agent(model, [double], strategy="native").run("Twice 4?")
    assert result.output == "It is 8."
    shown = {"smollm3": "<tool_response>\n8\n</tool_response>", "granite": "8"}[family]
    asked = f"Call double after {MARKERS[family]}.(user) Twice 4?"
    assert prompts[1] == f"{asked} (assistant) {call} (tool) {shown} "


@pytest.mark.parametrize("small", [True, False])
async def test_only_a_small_model_is_held_to_a_grammar(tmp_path, monkeypatch, small):
    monkeypatch.setattr(local, "MAX_OUTPUT_TOKENS", 8)
    model = LocalModel(save_model(tmp_path / "model", "granite"), context=512, threads=1, small=small)
    grammars = iter(['root ::= "held"', None])
    request = Request([{"role": "user", "content": "Hi"}], lambda: next(grammars), schema={"enum": ["free"]})
    text = "".join([chunk async for chunk in model.stream(request) if isinstance(chunk, str)])
    assert text.strip() == ("held" if small else '"free"')


@pytest.mark.parametrize(
    ("file", "change", "says"),
    [
        ("model-1.safetensors", None, "has no model-1.safetensors"),
        ("model-1.safetensors", lambda data: data[:-1], "cut short"),
        ("model-1.safetensors", lambda data: b"", "not a safetensors file"),
        ("model-1.safetensors", lambda data: data.replace(b'"BF16"', b'"I8"  '), "type I8"),
        ("model.safetensors.index.json", lambda data: data[:-1], "not a JSON object"),
        ("model.safetensors.index.json", lambda data: b"{}", "weight_map"),
        ("config.json", lambda data: data.replace(b"granite", b"other"), "give a GGUF file"),
    ],
)
def test_a_damaged_model_is_a_clear_error_and_is_not_kept(tmp_path, file, change, says):
    path = save_model(tmp_path / "model", "granite") / file
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(ModelError, match=says):
        gguf_for(str(path.parent))
    assert not list(tmp_path.glob("cache/*.gguf"))


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """A GGUF in three parts. Each is a link to a file of another name, as in the hub's cache."""
    with monkeypatch.context() as patch:
        patch.setattr(gguf, "GGUFWriter", functools.partial(gguf.GGUFWriter, split_max_tensors=4))
        folder = save_model(tmp_path / "model", "granite")
        hub._convert("model", lambda name, **_: folder / name, tmp_path / "m.gguf")
    paths = sorted(tmp_path.glob("m-*.gguf"))
    for i, path in enumerate(paths):
        path.symlink_to(path.rename(tmp_path / f"blob{i}"))
    return paths


async def test_a_split_gguf_loads_from_any_part_and_names_one_that_is_missing(parts):
    assert await reply_of(parts[1]) == "yes"
    parts[2].unlink()
    with pytest.raises(ModelError, match=r"Put m-00003-of-00003\.gguf beside it"):
        gguf_for(str(parts[0]))


def test_all_parts_of_a_published_gguf_are_fetched_once(parts, monkeypatch):
    fetched = []

    def download(repository, name):
        fetched.append(name)
        return parts[0].with_name(name)

    names = [part.name for part in parts]
    monkeypatch.setattr(hub.huggingface_hub, "list_repo_files", lambda repository: names[::-1])
    monkeypatch.setattr(hub.huggingface_hub, "hf_hub_download", download)
    assert [gguf_for("owner/name"), gguf_for("owner/name"), fetched] == [parts[0], parts[0], names]


@pytest.mark.parametrize("status", [404, 403, 503, None])
def test_only_a_file_that_the_hub_lacks_is_done_without(tmp_path, monkeypatch, status):
    folder = save_model(tmp_path / "model", "smollm3")

    def download(repository, name):
        if name == "chat_template.jinja":
            error = OSError()
            error.response = SimpleNamespace(status_code=status)
            raise error
        return folder / name

    monkeypatch.setattr(hub.huggingface_hub, "list_repo_files", lambda repository: [])
    monkeypatch.setattr(hub.huggingface_hub, "hf_hub_download", download)
    if status in (404, 403):
        assert "tokenizer.chat_template" not in gguf.GGUFReader(gguf_for("owner/name")).fields
    else:
        with pytest.raises(ModelError, match="cannot download chat_template"):
            gguf_for("owner/name")
