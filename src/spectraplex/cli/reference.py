"""Print the command reference: `python -m spectraplex.cli.reference > docs/commands.md`."""

from spectraplex.cli.application import app

_HEADING = """\
# Command reference

<!-- Generated: python -m spectraplex.cli.reference > docs/commands.md -->

[The command line](command-line.md) has examples and the exit statuses.
"""

if __name__ == "__main__":
    page = app.generate_docs(usage_name="spectraplex")
    print(_HEADING, page[page.index("**Commands**") :].rstrip(), sep="\n")
