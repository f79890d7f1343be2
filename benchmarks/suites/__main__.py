"""Measures plans against native tool calls on a public suite: python -m benchmarks.suites agentdojo

By default it replays the committed replies. With --model it asks a real provider, and records it. With
--folder it plays one round of writing replies offline: it takes in the replies in that folder, runs on,
writes the requests that have none yet, and prints only how many those are. `make suites` installs it all.
"""

import argparse
import importlib
import os
import re
import sys
import warnings
from pathlib import Path

from benchmarks.suites import report
from benchmarks.suites.playing import FIRST_TOKENS, play, record
from planstream import PlanstreamError
from planstream.models.names import as_model
from planstream.testing import Recording

SUITES = {"agentdojo": "dojo", "bfcl": "bfcl"}
HALVES = {"even": (0,), "odd": (1,), "both": (0, 1)}
HERE = Path(__file__).parent


def parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suites", description=__doc__)
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("--system", action="append", help="native, compiler or, for agentdojo, untrusted; all by default")
    add("--half", choices=HALVES, default="both", help="by the task's number; tune on even ones only")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", help="a real provider, such as anthropic:NAME")
    source.add_argument("--folder", type=Path, help="play one offline round of one system in this folder")
    add("--replies", type=Path, help="the folder of recordings, if not the committed ones")
    add("--out", type=Path, help="write each try's figures and traces to this folder")
    add("--prune", action="store_true", help="delete the replies that these tasks did not ask for")
    return parser


def play_all(cases, system, recording, model):
    """For each pace, the try and the results of each task that has all its replies."""
    played = {first_token: [] for first_token in FIRST_TOKENS}
    for case in cases:
        if model:
            print(f"{system}: {case.name}", file=sys.stderr, flush=True)
        for first_token in FIRST_TOKENS:
            done = play(case, system, recording, first_token)
            if model and not done:
                record(case, system, recording, model)
                done = play(case, system, recording, first_token)
            if not done:
                break
            played[first_token].append(done)
    return played


def run(arguments):
    suite = importlib.import_module(f"benchmarks.suites.{SUITES[arguments.suite]}")
    if unknown := set(arguments.system or ()) - set(suite.SYSTEMS):
        raise ValueError(f"{arguments.suite} has no system {min(unknown)!r}. Use: {', '.join(suite.SYSTEMS)}")
    systems = [system for system in suite.SYSTEMS if system in (arguments.system or suite.SYSTEMS)]
    if arguments.folder and len(systems) != 1:
        raise ValueError("a folder holds the requests of one system. Name it with --system.")
    cases = [case for case in suite.cases() if case.number % 2 in HALVES[arguments.half]]
    model, home = None, HERE / "replies"
    if arguments.model:
        model, home = (
            as_model(arguments.model),
            HERE.parent / "results" / re.sub(r"\W+", "-", arguments.model),
        )
    played, waiting = {first_token: [] for first_token in FIRST_TOKENS}, 0
    for system in systems:
        recording = Recording((arguments.replies or home) / f"{arguments.suite}-{system}.jsonl")
        if arguments.folder:
            recording.read_replies(arguments.folder)
        for first_token, done in play_all(cases, system, recording, model).items():
            played[first_token] += done
        if arguments.folder:
            print(f"{recording.write_requests(arguments.folder)} waiting")
            return 0
        if recording.waiting:
            waiting += len(recording.waiting)
            print(f"{system}: {len(recording.waiting)} requests have no reply. Use --model or --folder.")
        elif arguments.prune:
            recording.prune()
    report.show(arguments.suite, cases, systems, played)
    if arguments.out and not waiting:
        report.save(arguments.out, cases, systems, played[FIRST_TOKENS[0]])
    return 1 if waiting else 0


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
