"""The command line: a module for each command, which parses arguments and returns an exit code."""
