"""Finds the tools that bear on a text, by BM25 over their names, descriptions and fields."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from planstream.workers.tool import AnyTool

K1, B = 1.2, 0.75  # the usual constants
NAME_WEIGHT = 3
STEM = 5  # letters, so that "convert" finds "conversion"


class ToolIndex:
    def __init__(self, tools: Iterable[AnyTool]) -> None:
        self._tools = list(tools)
        documents = [Counter(_words(tool.name) * NAME_WEIGHT + _words(_about(tool))) for tool in self._tools]
        usual = sum(document.total() for document in documents) / max(len(documents), 1) or 1
        self._postings: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for i, document in enumerate(documents):
            damping = K1 * (1 - B + B * document.total() / usual)
            for word, count in document.items():
                self._postings[word].append((i, count / (count + damping)))

    def best(self, text: str, count: int) -> list[AnyTool]:
        """Tools that share no word with the text come last."""
        scores = [0.0] * len(self._tools)
        for word in dict.fromkeys(_words(text)):
            postings = self._postings.get(word, ())
            rarity = math.log(1 + (len(scores) - len(postings) + 0.5) / (len(postings) + 0.5))
            for i, weight in postings:
                scores[i] += rarity * weight
        return [self._tools[i] for i in sorted(range(len(scores)), key=lambda i: -scores[i])[:count]]


def _about(tool: AnyTool) -> str:
    fields = tool.parameters["properties"].items()
    notes = (f"{name} {field.get('description', '')}" for name, field in fields if isinstance(field, dict))
    return " ".join([tool.description, *notes, *tool.contract.returns.get("properties", ())])


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return [word.removesuffix("s")[:STEM] for word in re.findall(r"[^\W\d_]{2,}", spaced.casefold())]
