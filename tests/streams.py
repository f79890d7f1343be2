"""A plan's text as a model would deliver it."""

import anyio


async def characters(text):
    for character in text:
        yield character


async def lines(text, pause):
    """Line n arrives at n * pause seconds, and the stream ends one pause after the last."""
    for line in text.splitlines(keepends=True):
        await anyio.sleep(pause)
        yield line
    await anyio.sleep(pause)


async def random_chunks(text, rng):
    position = 0
    while position < len(text):
        size = rng.choice([1, 3, 10, 40, 400])
        yield text[position : position + size]
        position += size
        await anyio.sleep(rng.choice([0, 0, 0, 1, 5]))
