"""Prints a suite's figures. `played` has, for each system and task, the try at each pace."""

from dataclasses import replace
from statistics import fmean

from benchmarks.suites.playing import FIRST_TOKENS, PEERS
from benchmarks.suites.timeline import KINDS
from planstream.comparing.comparison import Comparison
from planstream.comparing.folder import Folder
from planstream.comparing.summary import difference, ratio
from planstream.comparing.table import as_markdown, estimate_text

LEGEND = """\
Means for a task. "Times less" is the better peer's figure in that row over this system's, with a paired 95%
interval. The silence by kind is the mean for a message, with the number of such messages."""

_COUNTED = {
    "calls_in_series": ("Model calls in series", ".2f"),
    "model_calls": ("Model calls", ".2f"),
    "input_tokens": ("Input tokens", ",.0f"),
    "new_input_tokens": ("Input tokens not cached", ",.0f"),
    "output_tokens": ("Output tokens", ",.0f"),
}
_TIMED = {"silence": "Silence", "seconds": "Total time"}


def show(title, played):
    """A table of the tasks that every system has finished."""
    if not (tasks := sorted(set.intersection(*map(set, played.values())))):
        return
    paces = [
        {system: [played[system][task][place] for task in tasks] for system in played}
        for place in range(len(FIRST_TOKENS))
    ]
    rows = [["", *played], *_outcomes(paces[0])]
    rows += [[label, *_compared(paces[0], name, style)] for name, (label, style) in _COUNTED.items()]
    for first_token, tries in zip(FIRST_TOKENS, paces, strict=True):
        at = f"at {first_token:g} s"
        rows += [[f"{label}, {at}", *_compared(tries, name, ".2f")] for name, label in _TIMED.items()]
        rows += [
            [f"Silence if it {kind}, {at}", *(_of_kind(t, kind) for t in tries.values())] for kind in KINDS
        ]
    print(f"\n{title}\n\n{as_markdown([row for row in rows if any(row[1:])])}\n\n{LEGEND}")


def list_messages(played):
    """Each message of each task at the first pace, and then each write that a task does not call for."""
    rows = [
        [
            "Task",
            "System",
            "Right",
            "No.",
            "Kind",
            "Silence",
            "Total",
            "Model calls",
            "In",
            "New",
            "Out",
            "Tools",
        ]
    ]
    writes = []
    for task in sorted(set().union(*played.values())):
        for system, (done, *_) in (
            (system, tries[task]) for system, tries in played.items() if task in tries
        ):
            for number, one in enumerate(done.exchanges, 1):
                row = [task, system, "yes" if done.figures.right else "no", number, one.kind]
                row += [f"{one.silence:.2f}", f"{one.seconds:.2f}", len(one.model_calls)]
                row += map(one.tokens, ("input_tokens", "new_input_tokens", "output_tokens"))
                rows.append(list(map(str, [*row, len(one.tool_calls)])))
            for place, call in done.unexpected or ():
                asked = " ".join(done.exchanges[place - 1].said) if place else ""
                writes.append(
                    f"\n{task}, {system}, message {place + 1}: unexpected {call}\n"
                    f"  agent: {asked!r}\n  user: {done.exchanges[place].text!r}"
                )
    print(f"\n{as_markdown(rows)}", *writes, sep="\n")


def save(path, played):
    """Write the page and the JSON of `planstream compare` at the first pace, with planstream's traces."""
    folder, tries, messages = Folder(path), [], {}
    for system, by_task in played.items():
        for task, (done, *_) in by_task.items():
            tries.append(
                replace(
                    done.figures, traces=folder.save_traces(f"{task}-{system}", done.figures, done.results)
                )
            )
            messages[task] = [one.text for one in done.exchanges] or [task]
    Comparison(list(played), messages, tries).save(path)


def _column(tries, name):
    return [getattr(one.figures, name) for one in tries]


def _outcomes(tries):
    right = {system: _column(own, "right") for system, own in tries.items()}
    best = max((right[peer] for peer in PEERS if peer in right), key=sum, default=None)
    yield [f"Right of {len(next(iter(right.values())))}", *(str(sum(own)) for own in right.values())]
    gains = (difference(own, best) if best and system not in PEERS else None for system, own in right.items())
    yield ["Accuracy less the better peer's", *(estimate_text(gain, "+.0%") for gain in gains)]
    yield ["Had an error", *(str(sum(map(bool, _column(own, "error")))) for own in tries.values())]
    if all(one.unexpected is not None for own in tries.values() for one in own):
        yield ["Unexpected writes", *(str(sum(len(one.unexpected) for one in own)) for own in tries.values())]
    asked = [_column(own, "approvals") for own in tries.values()]
    yield ["Approvals asked", *(f"{sum(n)}, in {sum(map(bool, n))} tasks" if any(n) else "" for n in asked)]


def _compared(tries, name, style):
    columns = {system: _column(own, name) for system, own in tries.items()}
    best = min((columns[peer] for peer in PEERS if peer in columns), key=sum, default=None)
    for system, own in columns.items():
        less = best and system not in PEERS and ratio(best, own)
        yield format(fmean(own), style) + (f", {estimate_text(less, '.2f')} times less" if less else "")


def _of_kind(tries, kind):
    silences = [one.silence for done in tries for one in done.exchanges if one.kind == kind]
    return f"{fmean(silences):.2f} ({len(silences)})" if silences else ""
