"""Measures planstream, a tool loop and code mode on a public suite: python -m benchmarks.suites retail

By default it replays the committed replies. With --model it asks a real provider, and records it. With
--folder the replies are written offline: it takes in those in that folder, runs on, and writes the requests
that have none yet, once or, with --watch, until none is left. `make suites` installs it all.
"""

import argparse
import asyncio
import importlib
import os
import re
import sys
import warnings
from pathlib import Path

from benchmarks.suites import picture, report
from benchmarks.suites.playing import Player
from benchmarks.suites.watching import run_round, watch
from planstream import PlanstreamError
from planstream.models.names import as_model

SUITES = {"retail": "retail", "agentdojo": "dojo", "bfcl": "bfcl"}
HALVES = {"even": (0,), "odd": (1,), "both": (0, 1)}
HERE = Path(__file__).parent


def parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suites", description=__doc__)
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("--system", action="append", help="loop, code, compiler or, for agentdojo, untrusted; all by default")
    add("--tau2", type=Path, help="retail: a checkout of tau2-bench; PLANSTREAM_TEST_DATA/tau2 by default")
    add("--split", choices=("train", "test"), default="test", help="retail: tune on train only")
    add("--half", choices=HALVES, default="both", help="by the task's number; tune on even ones only")
    add("--first", type=int, metavar="N", help="only the first N tasks")
    add("--task", action="append", metavar="NAME", help="only this task")
    add("--ahead", type=float, default=0.0, metavar="SECONDS", help="start the model before each message")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", help="a real provider, such as anthropic:NAME, which plays customers too")
    source.add_argument(
        "--folder", type=Path, help="write one system's requests here, and read their replies"
    )
    add("--customer-folder", type=Path, help="retail: the same for that system's customers")
    add("--watch", action="store_true", help="stay up, and follow the folders until no request waits")
    add("--replies", type=Path, help="the folder of recordings, if not the committed ones")
    add("--messages", action="store_true", help="list each message's figures, and each unexpected write")
    add("--picture", type=Path, metavar="FILE", help="draw the one --task under each system, as SVG")
    add("--out", type=Path, help="write each try's figures and traces to this folder")
    add("--prune", action="store_true", help="delete the replies that these tasks did not ask for")
    return parser


def checkout(arguments):
    data = os.environ.get("PLANSTREAM_TEST_DATA")
    return arguments.tau2 or (Path(data, "tau2") if data and Path(data, "tau2").is_dir() else None)


def chosen_cases(suite, arguments):
    cases = (
        suite.cases(checkout(arguments), arguments.split) if arguments.suite == "retail" else suite.cases()
    )
    cases = [case for case in cases if case.number % 2 in HALVES[arguments.half]][: arguments.first]
    if unknown := set(arguments.task or ()) - {case.name for case in cases}:
        raise ValueError(f"there is no task {min(unknown)!r}. Use: {', '.join(case.name for case in cases)}")
    return [case for case in cases if not arguments.task or case.name in arguments.task]


def check(arguments, suite):
    if unknown := set(arguments.system or ()) - set(suite.SYSTEMS):
        raise ValueError(f"{arguments.suite} has no system {min(unknown)!r}. Use: {', '.join(suite.SYSTEMS)}")
    if arguments.folder and len(arguments.system or ()) != 1:
        raise ValueError("a folder holds the requests of one system. Name it with --system.")
    if arguments.watch and not arguments.folder:
        raise ValueError("--watch follows a folder. Name it with --folder.")
    if bool(arguments.customer_folder) != bool(arguments.folder and arguments.suite == "retail"):
        raise ValueError(
            "--customer-folder goes with --folder for retail, which needs both, and nowhere else"
        )
    if arguments.picture and (len(arguments.task or ()) != 1 or arguments.picture.suffix != ".svg"):
        raise ValueError("a picture shows one task, as SVG. Write --picture FILE.svg --task NAME.")
    if not arguments.ahead >= 0 or (arguments.first is not None and arguments.first < 1):
        raise ValueError("--ahead must be 0 or more, and --first 1 or more")


def play_all(player, cases, model):
    """The tries of each task that has all its replies."""
    played = {}
    for case in cases:
        while not (tries := player.play(case)) and model and player.waiting(case):
            print(f"{player.system}: {case.name}", file=sys.stderr, flush=True)
            asyncio.run(player.ask(case, model))
        if tries:
            played[case.name] = tries
    if unfinished := len(cases) - len(played):
        print(f"{player.system}: {unfinished} tasks have a request with no reply. Use --model or --folder.")
    return played


def run(arguments):
    if arguments.suite == "retail" and not checkout(arguments):
        print("retail: skipped. Name a checkout of tau2-bench with --tau2 PATH, or make suites TAU2=PATH.")
        return 0
    suite = importlib.import_module(f"benchmarks.suites.{SUITES[arguments.suite]}")
    check(arguments, suite)
    cases, model, home = chosen_cases(suite, arguments), None, HERE / "replies"
    if arguments.model:
        model, home = (
            as_model(arguments.model),
            HERE.parent / "results" / re.sub(r"\W+", "-", arguments.model),
        )
    players = [
        Player(arguments.replies or home, arguments.suite, system, arguments.ahead)
        for system in suite.SYSTEMS
        if system in (arguments.system or suite.SYSTEMS)
    ]
    if folders := list(filter(None, [arguments.folder, arguments.customer_folder])):
        if not arguments.watch:
            print(f"{len(run_round(players[0], cases, folders))} tasks wait")
            return 0
        watch(players[0], cases, folders)
    played = {player.system: play_all(player, cases, model) for player in players}
    part = f"{arguments.split} tasks" if arguments.suite == "retail" else f"half: {arguments.half}"
    report.show(
        f"{arguments.suite}, {part}" + f", {arguments.ahead:g} s ahead" * bool(arguments.ahead), played
    )
    if arguments.messages:
        report.list_messages(played)
    if any(len(tries) < len(cases) for tries in played.values()):
        return 1
    if arguments.prune:
        for recording in (recording for player in players for recording in player.recordings):
            recording.prune()
    if arguments.picture:
        picture.draw(arguments.picture, {system: tries[cases[0].name][0] for system, tries in played.items()})
    if arguments.out:
        report.save(arguments.out, played)
    return 0


def main():
    arguments = parser().parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":  # some tools' results are in the order of a set
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    warnings.filterwarnings("ignore", "the async tool")  # on a busy machine, any seems to block the loop
    try:
        sys.exit(run(arguments))
    except (ValueError, OSError, PlanstreamError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
