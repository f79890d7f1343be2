"""Installed outside the checkout, planstream does its main job, and its guide works as typed."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ("scheduler", "workers", "compiler")
GUIDE = re.findall(
    r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / "index.md").read_text("utf-8"), re.DOTALL | re.MULTILINE
)
JOB = """
import planstream.compiler.plan
from planstream import Agent
from planstream.testing import ScriptedModel

def double(n: int) -> int:
    return 2 * n

print(Agent(ScriptedModel(["answer(double(double(3)))"]), [double]).run_sync("task").output)
print(planstream.compiler.plan.__file__)
"""
TYPED = """
from typing import assert_type

from pydantic import BaseModel

from planstream import Agent, AnswerText, Context, PlanCache, tool, watch
from planstream.strategies import Compiler

class Order(BaseModel):
    id: int

@tool(effect="read", retries=2)
def get_order(ctx: Context[str], order_id: int) -> Order:
    assert_type(ctx.deps, str)
    return Order(id=order_id)

async def main(ctx: Context[str]) -> None:
    assert_type(get_order(ctx, 1), Order)
    assert_type(Agent("local").run_sync("task").output, str)
    assert_type(Agent("local", output_type=list[int]).run_sync("task").output, list[int])
    agent = Agent("local", [get_order], output_type=Order, strategy=Compiler(cache=PlanCache()))
    assert_type((await agent.run("task", deps="x")).output, Order)
    async with agent.stream("task") as run:
        async for event in run:
            if isinstance(event, AnswerText):
                assert_type(event.text, str)
        assert_type((await watch(run)).output, Order)
"""


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_source(parent):
    """A build leaves files behind, so it is given a copy."""
    copy = parent / "source"
    for folder in ("planstream", *LAYERS):
        shutil.copytree(
            ROOT / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    return copy


def in_shell(commands, folder):
    """What commands print in a newcomer's shell, which has no key and no path to the checkout."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not re.match(r"PYTHONPATH|PLANSTREAM_|.*_API_KEY", name)
    }
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return run("bash", "-ec", commands, cwd=folder, env=environment, stdin=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    built = tmp_path_factory.mktemp("built")
    run(sys.executable, "-m", "build", "--outdir", built, copy_of_source(built))  # by way of the sdist
    (wheel,) = built.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """The guide's first block makes this in an empty folder, from the wheel in place of a clone."""
    folder = tmp_path_factory.mktemp("guide")
    _, install = GUIDE[0]
    in_shell(install.replace("../planstream", shlex.quote(str(wheel))), folder)
    return folder / ".venv"


def test_the_guide_works_as_typed(venv):
    """Its Python blocks are saved under the names that they give. The block after a command is its output."""
    printed = []
    for kind, block in GUIDE[1:]:
        if kind == "sh":
            printed.append(in_shell(f". .venv/bin/activate\n{block}", venv.parent))
        elif name := re.match(r"# (\w+\.py)\n", block):
            (venv.parent / name[1]).write_text(block)
    assert printed == [block for (before, _), (_, block) in itertools.pairwise(GUIDE[1:]) if before == "sh"]
    assert (venv.parent / "refunds.txt").read_text() == "7781 14.0\n5120 40.0\n7781 3.0\n"
    assert (venv.parent / "run.html").exists()


def test_the_wheel_holds_every_module_and_runs_with_the_core_dependencies_alone(wheel, venv, tmp_path):
    modules = {
        f"planstream/{path.relative_to(ROOT).as_posix()}"
        for layer in LAYERS
        for path in (ROOT / layer).rglob("*.py")
    }
    modules |= {path.relative_to(ROOT).as_posix() for path in (ROOT / "planstream").rglob("*.py")}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info" not in name} == {
            *modules,
            "planstream/py.typed",
            *(f"planstream/cli/page/chat.{kind}" for kind in ("html", "css", "js")),
            "planstream/comparing/page.css",
            *(f"planstream/testing/folder/{name}" for name in ("README.md", "next.sh")),
            "planstream/traces/conversation.js",
            "planstream/traces/story.js",
            *(f"planstream/traces/page.{kind}" for kind in ("html", "css", "js")),
        }

    programs = venv / "bin"
    assert run(programs / "python", "-c", JOB, cwd=tmp_path).startswith(f"12\n{venv}")
    traced = programs / "planstream", "exec", "-", "--trace", "run.html"
    assert run(*traced, input="answer(1 + 2)", cwd=tmp_path) == "3\n"
    (tmp_path / "typed.py").write_text(TYPED)
    run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--python-executable",
        programs / "python",
        "typed.py",
        cwd=tmp_path,
    )
    bare = subprocess.run(
        [programs / "planstream", "run", "task", "--model", "local"], capture_output=True, text=True
    )
    assert bare.returncode == 2
    assert "`local` extra" in bare.stderr


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_it_installs_from_a_git_url(tmp_path):
    source = copy_of_source(tmp_path)
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *arguments)
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, f"git+{source.as_uri()}")
    output = run(sys.executable, "-c", JOB, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert output.startswith(f"12\n{site}")
