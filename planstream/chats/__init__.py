"""Chats: runs that follow one another, each beginning with what the ones before it said, read and wrote.

`chat.py` takes the messages. `state.py` is all that is kept between them, and the stored format.
`carrying.py` moves that state into a run as it begins, and out of it when it has ended.
"""
