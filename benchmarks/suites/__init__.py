"""Public suites of real tasks, on which plans are measured against native tool calls with the same model."""
