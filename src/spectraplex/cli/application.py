"""The commands, and the conversion of their errors and warnings to messages."""

import io
import shlex
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence

import cyclopts

from spectraplex.cli import body, complete, demo, fit, models, predict, recover, samples, tomography
from spectraplex.cli.messages import print_note
from spectraplex.core.exceptions import Message, MessagePart, Parameter
from spectraplex.core.formatting import format_names

EXIT_INVALID_INPUT = 2
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE, as a shell reports it
# The parameters whose options have another name.
_OPTION_NAMES = {
    "sample_weight": "weights",
    "warm_start": "init",
    "fixed": "fix",
    "frontier": "efficiency",
}
_COMMANDS: dict[str, Callable[..., None]] = {
    "fit": fit.run_fit,
    "predict": predict.run_predict,
    "optimize": models.run_optimize,
    "export": models.run_export,
    "body": body.run_body,
    "recover": recover.run_recover,
    "complete": complete.run_complete,
    "tomography": tomography.run_tomography,
    "demo": demo.run_demo,
    "samples": samples.run_samples,
}

app = cyclopts.App(
    name="spectraplex",
    help="Fit convex functions and positive semidefinite matrices to data.",
    help_format="plaintext",
    default_parameter=cyclopts.Parameter(negative=()),
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for index, (name, command) in enumerate(_COMMANDS.items()):
    app.command(command, name=name, sort_key=index)


def run_command(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may not encode every name.

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        print_note(f"warning: {format_exception(message, arguments[0])}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            app(fit.expand_log_flag(arguments))
        print(end="", flush=True)
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except cyclopts.UnusedCliTokensError as error:
        message = (
            f"the command does not take {format_names(error.unused_tokens or ())}; quote a "
            "pattern or a name with spaces, and separate the items of a list with commas"
        )
    except cyclopts.CycloptsError as error:
        message = f"{error} See --help."
    except MemoryError:
        message = "out of memory; use fewer rows or a smaller model"
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, TypeError, ModuleNotFoundError) as error:
        message = format_exception(error, arguments[0])
    else:
        return 0
    print_note(f"error: {message}")
    return EXIT_INVALID_INPUT


def format_exception(exception: Exception | str, command: str) -> str:
    """Return the message, with each `Parameter` that is an option of `command` shown as one."""
    message = next(iter(getattr(exception, "args", ())), None)
    if not isinstance(message, Message):
        return str(exception)
    # The remedy for a model that was loaded may be to fit it again.
    commands = [command, "fit"] if command in ("predict", "optimize", "export") else [command]
    arguments = (each for name in commands for each in app[name].assemble_argument_collection())
    options = {name for argument in arguments for name in argument.names}
    return message.render(lambda part: _format_part(part, options))


def _format_part(part: MessagePart, options: set[str]) -> str:
    if not isinstance(part, Parameter):
        return str(part)
    name = part.name.replace("_", "-")
    option = f"--{name}" if f"--{name}" in options else f"--{_OPTION_NAMES.get(part.name)}"
    if option not in options:
        return str(part)
    match part.value:
        case True:
            return option
        case False if f"--no-{option[2:]}" in options:
            return f"--no-{option[2:]}"
        case None | False:
            return f"the default {option}"
        case Mapping():
            return f"{option} {shlex.quote(','.join(f'{k}={v}' for k, v in part.value.items()))}"
        case list() | tuple():
            return f"{option} {shlex.quote(','.join(map(str, part.value)))}"
    return option if part.value is ... else f"{option} {shlex.quote(str(part.value))}"
