import re
import shutil
import subprocess
from pathlib import Path

import anyio
import pytest

import planstream.workers.contracts.json_schema  # noqa: F401 (or `extract` imports it on a thread)
from planstream import Agent, Stop, tool
from planstream.models import Finish, Request, ToolUse
from planstream.testing import Recording, ScriptedModel

SAMPLE = Path(__file__).with_name("recording-1.jsonl")
ASK = Request([{"role": "user", "content": "x" * 400}])


@tool(effect="read")
async def page(name: str, seconds: float = 0) -> str:
    await anyio.sleep(seconds)
    return f"All about {name}"


def heard(virtually, model, request=ASK):
    async def main():
        began = anyio.current_time()
        return [(round(anyio.current_time() - began, 3), chunk) async for chunk in model.stream(request)]

    return virtually(main)


def requests_in(folder):
    text = "".join(file.read_text() for file in sorted(folder.glob("requests-*.txt")))
    return dict(re.findall(r"##### REQUEST (\S+)\n(.*?)##### END", text, re.DOTALL))


def waiting_in(folder, recording, tasks="a", request=ASK):
    for task in tasks:
        with pytest.raises(Stop):
            anyio.run(anext, recording.model(task=task, patience=0).stream(request))
    recording.write_requests(folder)
    return list(requests_in(folder))


@pytest.mark.parametrize(
    ("strategy", "replies"),
    [
        ("compiler", ["<plan>join(page('a'))</plan>", "Fine."]),
        (
            "native",
            [["Looking.", ToolUse("page", '{"name": "a"}'), ToolUse("page", '{"name": "b"}')], "Fine."],
        ),
    ],
)
async def test_a_recorded_run_plays_again_with_no_model(tmp_path, strategy, replies):
    path = tmp_path / "new" / "replies.jsonl"
    live = await Agent(Recording(path).model(ScriptedModel(replies)), [page], strategy=strategy).run("Secret")
    again = await Agent(Recording(path).model(), [page], strategy=strategy).run("Secret")
    assert (again.output, list(again.nodes)) == ("Fine.", list(live.nodes))
    assert "Secret" not in path.read_text()
    with pytest.raises(Stop, match="no reply to request"):
        await Agent(Recording(path).model(patience=0), [page], strategy=strategy).run("Secret!")


def test_the_first_format_still_plays_at_the_stated_pace(virtually):
    model = Recording(SAMPLE).model(
        task="a", first_token=2, tokens_per_second=10, input_tokens_per_second=100
    )
    times, chunks = zip(*heard(virtually, model), strict=True)
    assert times == (3, 3.1, 3.6, 3.6)  # a second to read, and a call comes when it is whole
    assert chunks[:2] == ("Let ", "me. ")
    assert (chunks[2].name, chunks[2].arguments, chunks[2].id) == ("page", '{"name": "Oslo"}', "call_1")
    assert chunks[3] == Finish(100, 7, kept={"thinking": "signed"})
    assert (model.small, model.context_tokens) == (False, 8192)


async def test_a_reply_that_was_left_early_plays_as_far_as_it_was_read(tmp_path):
    path, source = tmp_path / "r.jsonl", ScriptedModel(["<plan>answer(1)</plan>" + "more " * 2000])
    await Agent(Recording(path).model(source)).run("One")
    assert '"partial": true' in path.read_text()
    assert (await Agent(Recording(path).model()).run("One")).output == "1"


async def test_a_reply_that_failed_is_not_recorded(tmp_path):
    recording = Recording(tmp_path / "r.jsonl")
    with pytest.raises(Exception, match="down"):
        await Agent(recording.model(ScriptedModel([ConnectionError("down")]))).run("One")
    assert not recording.path.exists()


def test_rounds_of_offline_replies_finish_a_run_and_parallel_requests_share_a_round(tmp_path, virtually):
    plan = "<plan>\na = extract(page('a'), n=int)\nb = extract(page('b', 5), n=int)\njoin(a, b)\n</plan>"
    folder, rounds = tmp_path / "requests", []
    for reply in (plan, '{"n": 1}', "Both are 1.", None):
        recording = Recording(tmp_path / "r.jsonl")
        recording.read_replies(folder)
        agent = Agent(recording.model(task="t1", patience=60), [page])
        if reply is None:
            assert virtually(lambda agent=agent: agent.run("Go")).output == "Both are 1."
        else:
            with pytest.raises(Stop):
                virtually(lambda agent=agent: agent.run("Go"))
        rounds.append(recording.write_requests(folder))
        text = "".join(f"=== {id}\n{reply}\n\n" for id in recording.waiting)
        (folder / f"replies-{len(rounds)}.txt").write_text(text)
    assert rounds == [1, 2, 1, 0]


def next_page(folder):
    return subprocess.run(["sh", folder / "next.sh"], capture_output=True, text=True, check=True).stdout


def test_a_shared_prompt_is_written_once_and_all_is_printed_once_in_pages(tmp_path):
    messages = [{"role": "system", "content": "Rules. " * 200}, {"role": "user", "content": "x" * 10_000}]
    folder, recording = tmp_path / "requests", Recording(tmp_path / "compiler.jsonl")
    waiting_in(folder, recording, "abc", Request(messages))
    ids = waiting_in(folder, recording, "d", Request(messages))
    files = {file.name: file.read_text() for file in folder.iterdir()}
    assert [id[:2] for id in ids] == ["a-", "b-", "c-", "d-"]
    (shared,) = [name for name, text in files.items() if "Rules." in text]
    assert all(f"[[system]] is in {shared}" in text for text in requests_in(folder).values())
    assert not re.search("planstream|compiler", str(files), re.IGNORECASE)
    first, second = next_page(folder), next_page(folder)
    assert max(len(first), len(second)) < 28_000
    whole = files[shared] + files["requests-1.txt"] + files["requests-2.txt"]
    assert first.partition("\n(More follows")[0] + second == whole
    (folder / "replies.txt").write_text("".join(f"=== {id}\nFine.\n" for id in ids[1:]))
    assert next_page(folder) == f"These have no reply yet: {ids[0]}\n"
    assert recording.read_replies(folder) == 3
    (folder / "DONE").touch()
    assert next_page(folder) == "DONE\n"


@pytest.mark.parametrize(
    ("kept", "shown"),
    [("One", " and its reply\n"), ("1", ", with this in place of its reply:\n[[assistant]]\n1\n")],
)
def test_a_request_that_goes_on_from_another_shows_only_what_is_new(tmp_path, kept, shown):
    recording, folder = Recording(tmp_path / "r.jsonl"), tmp_path / "requests"
    (first,) = waiting_in(folder, recording)
    (folder / "replies-1.txt").write_text(f"=== {first}\nOne")
    recording.read_replies(folder)
    longer = ASK.followed_by({"role": "assistant", "content": kept}, {"role": "user", "content": "More"})
    _, same_task, other_task = waiting_in(folder, recording, "ab", longer)
    assert requests_in(folder)[same_task] == f"continues REQUEST {first}{shown}[[user]]\nMore\n"
    assert "x" * 400 in requests_in(folder)[other_task]


def test_a_written_reply_needs_no_escaping_and_keeps_its_mistakes(tmp_path, virtually):
    recording, folder = Recording(tmp_path / "r.jsonl"), tmp_path / "requests"
    first, unanswered = waiting_in(folder, recording, "ab")
    text = (
        f'=== {first}\n=== "A" \\n ===\nCALL page {{"name": 1}}\n  CALL page {{broken\n\n=== {unanswered}\n'
    )
    (folder / "replies-1.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (recording.read_replies(folder), recording.read_replies(folder)) == (1, 0)
    chunks = [chunk for _, chunk in heard(virtually, recording.model(task="a"))]
    assert "".join(chunk for chunk in chunks if isinstance(chunk, str)) == '=== "A" \\n ==='
    assert [chunk.arguments for chunk in chunks if isinstance(chunk, ToolUse)] == ['{"name": 1}', "{broken"]
    assert list(recording.waiting) == [unanswered]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("=== {id}\nOne\n=== a-0123456789ab\nTwo", "no request's id"),
        ("=== {id}\nOne\n== {id}\nTwo", "faulty heading"),
        ("=== {id}\nOne\n=== {id}\nTwo", "second reply"),
        ("Here you are:\n=== {id}\nOne", "must begin with"),
    ],
)
def test_a_wrong_file_of_replies_is_refused_or_told_to_its_writer_once(tmp_path, text, problem):
    recording, folder = Recording(tmp_path / "r.jsonl"), tmp_path / "requests"
    (id,) = waiting_in(folder, recording)
    (folder / "replies-1.txt").write_text(text.format(id=id))
    with pytest.raises(ValueError, match=problem):
        recording.read_replies(folder)
    assert not recording.path.exists()
    taken = [recording.read_replies(folder, strict=False) for _ in range(2)]
    assert taken == [problem != "faulty heading", 0]
    assert re.fullmatch(f"##### NOTE replies-1.txt .*{problem}.*\n+", (folder / "requests-2.txt").read_text())
    assert not (folder / "requests-3.txt").exists()


def test_a_reply_is_never_replaced_and_a_folder_serves_one_recording(tmp_path):
    recording, folder = Recording(tmp_path / "r.jsonl"), tmp_path / "requests"
    (id,) = waiting_in(folder, recording)
    (folder / "replies-1.txt").write_text(f"=== {id}\nOne")
    recording.read_replies(folder)
    (folder / "replies-1.txt").write_text(f"=== {id}\nBetter")
    with pytest.raises(ValueError, match="never replaced"):
        recording.read_replies(folder)
    for other in (folder, tmp_path):
        with pytest.raises(ValueError, match="something other"):
            Recording(tmp_path / "other.jsonl").write_requests(other)


async def test_pruning_spares_the_tasks_that_were_not_run(tmp_path):
    path, source = (
        tmp_path / "r.jsonl",
        ScriptedModel(lambda request: f"Re {request.messages[-1]['content']}."),
    )
    for task, text in [("a", "old"), ("a", "new"), ("b", "other")]:
        await Agent(Recording(path).model(source, task=task)).run(text)
    recording = Recording(path)
    await Agent(recording.model(task="a")).run("new")
    assert recording.prune() == 1
    assert re.findall(r"Re (\w+)", path.read_text()) == ["new", "other"]


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"recording": 1', '"recording": 2', "version 2"),
        ('"said"', '"sad"', "line 2"),
        ("}}}", "", "not JSON"),
    ],
)
def test_a_damaged_recording_says_where(tmp_path, old, new, problem):
    path = shutil.copy(SAMPLE, tmp_path / "r.jsonl")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=problem):
        Recording(path)
