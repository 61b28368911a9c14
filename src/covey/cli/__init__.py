"""The command line: arguments, progress, terminal output and exit codes."""
