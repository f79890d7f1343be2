"""The tools that planstream supplies: nested agents, `extract`, recipes, the sandbox and `plan_tool`."""
