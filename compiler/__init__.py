"""The compiler turns the text of a plan into the nodes of a run's graph. It knows nothing of models.

    read/ → check/ → ir.py → lower/ → runtime/

`read` finds the statements in streamed text, in any dialect. `check` holds them against the tools' schemas,
and reduces them to the intermediate representation in `ir`. `lower` turns that into the nodes of `runtime`.
Beside these stages, `compute` has the language's pure operations, and `prompts` has what a model is told.

`Plan` joins the stages, and is the way in.
"""
