"""Failures that users can act on, shown as one message and no traceback."""

import errno
import io
import sys
from collections.abc import Callable


class HalftoneError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""

    exit_code = 1


def run_main(main: Callable[[], object]) -> None:
    """Run a stage or command, turning expected failures into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except HalftoneError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS):
            raise
        where = f": {error.filename}" if error.filename else ""
        print(f"error: {error.strerror}{where}. Fix that and run the same command again.", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
