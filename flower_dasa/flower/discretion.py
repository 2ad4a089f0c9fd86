"""What a device tells the server of a failure. A message about data or the user's code can quote a row."""

import re
import traceback
from pathlib import Path

from flower_dasa import plugins
from flower_dasa.errors import DasaError, InputError, RunError

_DATA = str(Path(plugins.__file__).parent / "tasks" / "data")
_FILE = r"/[^\s'\",:]+"


def discreet(error: DasaError) -> DasaError:
    """The error itself if it is about the settings or the machine. Otherwise its kind and place alone."""
    kind, text, cause = type(error), str(error), error.__cause__
    if kind not in (InputError, RunError) or text.startswith("there is no file "):
        return error
    files = [
        frame.filename for one in (error, cause) if one for frame in traceback.extract_tb(one.__traceback__)
    ]
    loading = plugins.__file__ in files
    if isinstance(cause, OSError | ImportError) or (loading and (cause is None or _no_such_name(cause))):
        return error
    if not loading and any(file.startswith(_DATA) for file in files):
        place = re.match(rf"{_FILE}(, (row|line) [\d,]*\d)?", text)
        what = "its data was refused" + (f" at {place[0]}" if place else "")
    elif cause and (loading or not isinstance(cause, DasaError)):
        what = type(cause).__name__ + plugins.describe(cause).removeprefix(f"{type(cause).__name__}: {cause}")
    else:
        return error
    return kind(f"{what}. The SuperNode's log has the details, which may quote its data.")


def _no_such_name(cause: BaseException) -> bool:
    """Whether the look-up in a user's module raised it, and not the module's own code."""
    return isinstance(cause, AttributeError) and len(traceback.extract_tb(cause.__traceback__)) == 1
