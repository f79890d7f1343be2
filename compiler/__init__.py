"""Text to nodes. Knows nothing of models.

    reader → dialects → parser (with the checks) → ir → lowering → nodes

`Plan` joins the stages, and is the way in.
"""
