"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
import importlib
import pkgutil
import sys

from caption_assets.cli import commands
from caption_assets.cli.app import app
from caption_assets.cli.output import complain
from caption_assets.errors import CaptionAssetsError

for module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{module.name}")


class _WithoutPandas:
    """pyarrow imports pandas wherever it is installed: half a second and 50 MB, for nothing."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("caption-assets does not load pandas", name=name)


def main() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    # Or else the collector walks Dagster's objects again and again as they load, and at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="caption-assets")
    except CaptionAssetsError as error:
        complain(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        complain(f"{error}. Mend that and give the command again; nothing committed is lost.")
        sys.exit(1)
