"""Follows the folders in which replies are being written, and runs each task on as its replies come in."""

import time

POLL_SECONDS = 0.25


def run_round(player, cases, folders):
    """Take in the replies, run on the tasks that got one, and write their requests. Returns those that wait.

    The folders are the agent's and, if the suite has customers, theirs.
    """
    pairs = list(zip(player.recordings, folders, strict=False))
    before = {case.name: player.waiting(case) for case in cases}
    for recording, folder in pairs:
        recording.read_replies(folder, strict=False)
    for case in cases:
        if not before[case.name] or player.waiting(case) != before[case.name]:
            player.play(case)
    waiting = [case for case in cases if player.waiting(case)]
    for recording, folder in pairs:
        (folder / "DONE").unlink(missing_ok=True)
        recording.write_requests(folder)
        if not waiting:
            (folder / "DONE").touch()
    return waiting


def watch(player, cases, folders):
    """Play rounds until no request waits. A file is read only once it has stopped changing."""
    taken = seen = None
    while cases:
        earlier, seen = seen, _replies_in(folders)
        if seen == earlier != taken:
            taken, cases = seen, run_round(player, cases, folders)
            counts = " and ".join(str(len(one.waiting)) for one in player.recordings[: len(folders)])
            print(f"{time.strftime('%X')} {len(cases)} tasks unfinished, {counts} requests wait", flush=True)
        else:
            time.sleep(POLL_SECONDS)


def _replies_in(folders):
    files = [file for folder in folders for file in folder.glob("replies-*.txt")]
    return {file: (status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]}
