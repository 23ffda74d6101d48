"""From a live module or function to a task: its own code, its settings, its weights and inputs like its examples."""
