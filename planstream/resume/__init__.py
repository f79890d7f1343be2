"""Stores runs in a journal and resumes them, so that a run can outlive its process.

A run is resumed by running it again from the start. Names do not depend on timing, so each call finds its
own entry and takes the outcome from there. Calls with no entry wait until nothing more can be replayed, so
that what was cancelled or given up the first time is not begun the second.
"""
