"""The `spectraplex` command.

This module imports nothing at first, so that Ctrl-C is handled from the start. The commands import
NumPy and all heavier libraries inside their functions, so that `--help` is fast.
"""


def main(arguments: list[str] | None = None) -> int:
    """Run one command and return its exit status.

    Without `arguments` the command is the whole process, and handles its signals.
    """
    if arguments is not None:
        from spectraplex.cli.application import run_command

        return run_command(arguments)
    try:
        from spectraplex.cli.process import run_process

        return run_process()
    except KeyboardInterrupt:  # before the signal handlers are installed
        return 130
