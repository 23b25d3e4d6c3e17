"""Ask questions of a recorded trace: for the `replay` command and the trace studies."""
