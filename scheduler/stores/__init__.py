"""The databases in which journals are kept. Everything here blocks, and so stays off the event loop.

`store.py` is the way in. `writer.py` commits for all the runs of a process, with the statements in
`tables.py`. What differs between databases is described in `database.py`.
"""
