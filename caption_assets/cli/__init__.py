"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import importlib
import pkgutil
import sys

from caption_assets.cli import commands
from caption_assets.cli.app import app
from caption_assets.cli.output import complain
from caption_assets.errors import CaptionAssetsError
from caption_assets.pipeline.runtime import collect_rarely_until_exit, share_one_heap

for module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{module.name}")


def main() -> None:
    collect_rarely_until_exit()
    share_one_heap()
    try:
        # On Windows, Typer would expand patterns and %NAME% even inside a quoted prompt.
        app(prog_name="caption-assets", windows_expand_args=False)
    except CaptionAssetsError as error:
        complain(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        complain(f"{error}. Mend that and give the command again; nothing committed is lost.")
        sys.exit(1)
