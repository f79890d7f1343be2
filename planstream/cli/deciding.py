"""Gets decisions from a person at a terminal, or from the options of `resume`."""

import os
import sys
import threading
from argparse import Namespace

from planstream.cli.files import parse_inputs
from planstream.compiler.text import as_json
from planstream.report.terminal import printable
from planstream.runs.approval import ApprovalRequest, Decision, Done

_one_at_a_time = threading.Lock()


def at_terminal(arguments: Namespace) -> bool:
    return getattr(arguments, "plan", None) != "-" and os.isatty(0) and sys.stderr.isatty()


def describe_request(request: ApprovalRequest) -> str:
    """Describe a request for approval in full. It is never shortened, since exactly this is approved."""
    arguments = ", ".join(f"{name}={as_json(value)}" for name, value in request.args.items())
    return printable(f"{request.node}: {request.tool}({arguments})\n  {request.reason}")


def ask(request: ApprovalRequest) -> bool | str:
    reply = _prompt(request, "Call it? y, n, or a reason not to")
    return True if reply.lower() in ("y", "yes") else False if reply.lower() in ("", "n", "no") else reply


def ask_about_doubt(request: ApprovalRequest) -> Decision | None:
    """Ask what to do about a call that may or may not have taken effect. None leaves the run paused."""
    word, _, result = _prompt(
        request, "Type again, fail, or done and its result. Or nothing, to leave it"
    ).partition(" ")
    if word == "done":
        return Done(parse_inputs([f"result={result or 'null'}"])["result"])
    return {"again": True, "fail": False}.get(word)


def ask_for_result(request: ApprovalRequest) -> Decision | None:
    """Ask for the result of an external call. None leaves the run paused."""
    reply = _prompt(
        request, "Type its result as text, = and JSON, or ! and why it failed. Or nothing, to leave it"
    )
    if reply.startswith("="):
        return Done(parse_inputs([f"result{reply}"])["result"])
    return (reply[1:].strip() or False) if reply.startswith("!") else Done(reply) if reply else None


ASK_FOR_OUTCOME = {"doubt": ask_about_doubt, "external": ask_for_result}  # by the kind of request


def _prompt(request: ApprovalRequest, question: str) -> str:
    with _one_at_a_time:
        _forget_typing()
        print(f"\n{describe_request(request)}\n{question}: ", end="", file=sys.stderr, flush=True)
        return os.read(0, 4096).decode(errors="replace").strip()  # input() would hold a lock at exit


def _forget_typing() -> None:
    """A yes that was typed before the question must not answer it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(0, termios.TCIFLUSH)


def given_decisions(arguments: Namespace) -> dict[str, Decision]:
    denials = (denial.partition("=") for denial in arguments.deny)
    results = parse_inputs([given if "=" in given else f"{given}=null" for given in arguments.done])
    return {
        **dict.fromkeys(arguments.approve, True),
        **{node: Done(result) for node, result in results.items()},
        **{node: reason or False for node, _, reason in denials},
    }
