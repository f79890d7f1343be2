"""The Game of 24 and tic-tac-toe, with exact rules."""

import functools
import itertools
from dataclasses import dataclass
from fractions import Fraction


def combinations(numbers):
    """Each way to replace two of the numbers with one."""
    for i, j in itertools.combinations(range(len(numbers)), 2):
        a, b, rest = numbers[i], numbers[j], numbers[:i] + numbers[i + 1 : j] + numbers[j + 1 :]
        for value in {a + b, a - b, b - a, a * b, *([a / b] if b else []), *([b / a] if a else [])}:
            yield tuple(sorted((*rest, value)))


@functools.cache
def can_make_24(numbers):
    return numbers == (24,) or any(map(can_make_24, combinations(numbers)))


def puzzle(text):
    return tuple(sorted(map(Fraction, text.split())))


LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@functools.cache
def _facts(cells):
    won = [cells[a] for a, b, c in LINES if cells[a] == cells[b] == cells[c] != " "]
    free = () if won else tuple(i for i, cell in enumerate(cells) if cell == " ")
    return free, {"X": 1, "O": 0}[won[0]] if won else 0.5


@dataclass(frozen=True)
class Board:
    cells: str = " " * 9
    player: int = 0

    def actions(self):
        return _facts(self.cells)[0]

    @functools.cache  # noqa: B019  # there are 5,478 boards
    def apply(self, cell):
        return type(self)(self.cells[:cell] + "XO"[self.player] + self.cells[cell + 1 :], 1 - self.player)

    def is_terminal(self):
        return not _facts(self.cells)[0]

    def reward(self):
        return _facts(self.cells)[1]


@functools.cache
def minimax(board):
    if board.is_terminal():
        return board.reward()
    return (min if board.player else max)(minimax(board.apply(cell)) for cell in board.actions())
