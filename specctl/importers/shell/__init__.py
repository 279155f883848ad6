"""The servers that a script or a container's command would start. Nothing is run."""

from contextlib import suppress

from specctl.common.errors import InputError
from specctl.importers.launch import Place
from specctl.importers.programs import Host
from specctl.importers.reading import Reading
from specctl.importers.shell.commands import Shell
from specctl.importers.shell.syntax import Script

_MOST_TRIES = 12


def read_script(text: str, arguments: list[str], given: dict[str, str], place: Place) -> Reading:
    """As if run with only these arguments and variables.

    If no server would start then, those that its conditions ask for are taken as unknown instead
    of empty. So a script is read past its check that HF_TOKEN is set.
    """
    script = Script(text, "")
    required: set[str] = set()
    work = 0
    for _ in range(_MOST_TRIES):
        reading = Reading(given, required, work=work)
        shell = Shell(reading, place, Host())
        state = shell.start(script, arguments, given)
        work, reading.stop = reading.work, None if state else reading.stop
        asked = (reading.stop[1] - required if reading.stop else set()) or (
            set().union(*reading.tested) - required
        )
        if reading.launches or not asked:
            break
        required = required | asked
    if state and not reading.launches and not shell.called:  # It only defines functions.
        for name in list(shell.functions):
            with suppress(InputError):
                shell.call(name, [], state)
    return reading


def read_command(command: list[str], env: dict[str, str], place: Place, reading: Reading) -> None:
    """Adds to `reading` what a container would start."""
    Shell(reading, place, Host()).follow(command, env, place, None)
