"""Public suites of real tasks, on which planstream is measured against a tool loop and code mode."""
