"""Questions for a real model, over made-up figures that no model can know. Model-written.

Prompts and the grammar are tuned on DEVELOPMENT alone. HELD_OUT has other tools and other words.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from planstream import tool


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    answer: float | str
    rival: str = ""  # the wrong one of two names

    def is_answered_by(self, said: str) -> bool:
        if not isinstance(self.answer, str):
            return self.answer in map(
                float, re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d)", "", said))
            )
        # Naming both is right only in a comparison that names the right one first.
        right, wrong = (re.search(rf"\b{name}\b", said, re.IGNORECASE) for name in (self.answer, self.rival))
        return bool(right and (not wrong or (right.start() < wrong.start() and " than " in said)))


def _find(table: dict, name: str):
    for key, value in table.items():
        if re.search(rf"\b{key}\b", name, re.IGNORECASE):
            return value
    raise LookupError(f"nothing is named {name!r}")


PUPILS = {"Ashby": 412, "Brook": 267, "Carrow": 583, "Denholm": 139}
TEACHERS = {"Ashby": 31, "Brook": 18, "Carrow": 44, "Denholm": 12}
SCHOOL_OF = {"Mira": "Carrow", "Tobias": "Brook"}
SCHOOLS_IN = {"Fenwick": ["Ashby", "Denholm"], "Galt": ["Brook", "Carrow", "Denholm"]}


@tool(effect="read")
def pupils(school: str) -> int:
    """How many pupils a school has."""
    return _find(PUPILS, school)


@tool(effect="read")
def teachers(school: str) -> int:
    """How many teachers a school has."""
    return _find(TEACHERS, school)


@tool(effect="read")
def school_of(child: str) -> str:
    """The school that a child goes to."""
    return _find(SCHOOL_OF, child)


@tool(effect="read")
def schools_in(town: str) -> list[str]:
    """The schools of a town."""
    return _find(SCHOOLS_IN, town)


def _development() -> Iterator[Question]:
    for a, b, child, town in (("Ashby", "Brook", "Mira", "Fenwick"), ("Denholm", "Carrow", "Tobias", "Galt")):
        larger, smaller = sorted((a, b), key=PUPILS.get, reverse=True)
        yield Question("lookup", f"How many teachers work at {a}?", TEACHERS[a])
        yield Question("sum", f"What is the total number of pupils at {a} and {b}?", PUPILS[a] + PUPILS[b])
        gap = PUPILS[larger] - PUPILS[smaller]
        yield Question("difference", f"How many more pupils has {larger} than {smaller}?", gap)
        yield Question("comparison", f"Which school has more pupils, {a} or {b}?", larger, smaller)
        yield Question("comparison", f"Does {a} or {b} have fewer teachers?", smaller, larger)
        yield Question("chain", f"How many pupils are at {child}'s school?", PUPILS[SCHOOL_OF[child]])
        yield Question("product", f"Each pupil at {b} gets 3 pens. How many pens is that?", PUPILS[b] * 3)
        total = sum(TEACHERS[school] for school in SCHOOLS_IN[town])
        yield Question("list", f"How many teachers are there in all the schools of {town}?", total)


CREW = {"Petrel": 23, "Osprey": 41, "Marlin": 17, "Corsair": 56, "Halcyon": 34}
CARGO = {"Petrel": 860, "Osprey": 1450, "Marlin": 2210, "Corsair": 730, "Halcyon": 1980}
SHIP_OF = {"Ingrid": "Halcyon", "Paulo": "Marlin", "Keiko": "Petrel", "Amara": "Corsair"}
SHIPS_AT = {
    "Velden": ["Petrel", "Corsair"],
    "Norhaven": ["Osprey", "Marlin", "Halcyon"],
    "Sable": ["Marlin", "Corsair"],
    "Quill": ["Petrel", "Osprey", "Halcyon"],
}


@tool(effect="read")
def crew(ship: str) -> int:
    """The size of a ship's crew."""
    return _find(CREW, ship)


@tool(effect="read")
def cargo(ship: str) -> int:
    """Tonnes of cargo on a ship."""
    return _find(CARGO, ship)


@tool(effect="read")
def ship_of(captain: str) -> str:
    """The ship that a captain commands."""
    return _find(SHIP_OF, captain)


@tool(effect="read")
def ships_at(port: str) -> list[str]:
    """The ships that are in a port."""
    return _find(SHIPS_AT, port)


def _held_out() -> Iterator[Question]:
    ships = list(CREW)
    for i, (captain, port) in enumerate(zip(SHIP_OF, SHIPS_AT, strict=True)):
        a, b, c = (ships[(i + step) % len(ships)] for step in range(3))
        heavy, light = sorted((a, b), key=CARGO.get, reverse=True)
        few, many = sorted((a, c), key=CREW.get)
        yield Question("lookup", f"How much cargo is the {a} carrying?", CARGO[a])
        yield Question("lookup", f"Which ship does Captain {captain} command?", SHIP_OF[captain], "no ship")
        yield Question("sum", f"What is the combined crew of the {a} and the {b}?", CREW[a] + CREW[b])
        total = CARGO[a] + CARGO[b] + CARGO[c]
        yield Question("sum", f"Add up the cargo of the {a}, the {b} and the {c}.", total)
        gap = CARGO[heavy] - CARGO[light]
        yield Question(
            "difference", f"By how many tonnes does the {heavy}'s cargo exceed the {light}'s?", gap
        )
        yield Question("comparison", f"Which carries more cargo, the {a} or the {b}?", heavy, light)
        yield Question("comparison", f"Of the {a} and the {c}, which has the smaller crew?", few, many)
        size = CREW[SHIP_OF[captain]]
        yield Question("chain", f"How big is the crew of the ship that {captain} commands?", size)
        text = f"Every crew member of the {c} is paid 90 a day. What is the daily wage bill?"
        yield Question("product", text, CREW[c] * 90)
        total = sum(CARGO[ship] for ship in SHIPS_AT[port])
        yield Question("list", f"What is the total cargo of the ships in the port of {port}?", total)


DEVELOPMENT = [pupils, teachers, school_of, schools_in], list(_development())
HELD_OUT = [crew, cargo, ship_of, ships_at], list(_held_out())
