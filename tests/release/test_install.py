"""A wheel and a git URL, with pip and with uv, each in a new environment outside the checkout.

Two of the four pairs cover every installer and origin, and only one goes on to the slow commands.
With CAPTION_ASSETS_ALL_INSTALLS=1, all four do everything.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.release.pages import viewing
from tests.support.cli import finish, start, status
from tests.support.daemon import running_ui
from tests.support.hub import hub  # noqa: F401
from tests.support.needs import CHECKOUT, eventually, need
from tests.support.pictures import write_folder
from tests.support.vllm import write_program

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800), pytest.mark.usefixtures("hub")]

UV = [sys.executable, "-m", "uv"]
ALL = os.environ.get("CAPTION_ASSETS_ALL_INSTALLS")
PAIRS = [("pip", "git"), ("uv", "wheel")]
if ALL:
    PAIRS += [("pip", "wheel"), ("uv", "git")]

API_SCRIPT = """
import caption_assets as ca

results = ca.caption("./birds", store="from-python", endpoint="{endpoint}", progress=False)
print(results.status()["captioned"], "captioned")
"""
COMPONENT = """
from pathlib import Path

from caption_assets import CaptionDatasetComponent

engine = dict(endpoints=["{endpoint}"])
pets = CaptionDatasetComponent("pets", source="./pets", store="declared", engine=engine)
defs = pets.definitions(Path(__file__).parent)
"""


def call(*words, code=0, **options):
    return finish(start(program=list(map(str, words)), **options), code)


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """Both are made from a copy of the working tree, so that they hold what is being tested."""
    need((CHECKOUT / ".git").exists(), "this is not a git checkout")
    repo, dist = tmp_path_factory.mktemp("repo"), tmp_path_factory.mktemp("dist")
    listing = ["git", "-c", f"safe.directory={CHECKOUT}", "ls-files", "-z", "--cached", "--others"]
    listed = subprocess.check_output([*listing, "--exclude-standard"], cwd=CHECKOUT, text=True)
    names = [name for name in listed.split("\0") if (CHECKOUT / name).is_file()]
    for name in names:
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, repo / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        call(*git, *words, cwd=repo)
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", dist, repo)
    (wheel,) = dist.glob("*.whl")
    package = [name for name in names if name.startswith("caption_assets/")]
    return {"wheel": wheel.as_uri(), "git": f"git+{repo.as_uri()}", "package": package}


@pytest.fixture(params=PAIRS, ids="-".join)
def installed(request, origins, monkeypatch):
    """The new environment, its installer, and the URL that it was installed from."""
    installer, origin = request.param
    folder, url = Path("venv").absolute(), origins[origin]
    # Nothing is compiled at install, so without a cache every process would compile Dagster anew.
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    venv.create(folder, with_pip=installer == "pip", symlinks=True)
    python, pins = folder / "bin/python", ["--constraint", CHECKOUT / "constraints.txt"]
    if installer == "pip":
        call(python, "-m", "pip", "install", "--quiet", "--no-compile", *pins, url)
    else:
        call(*UV, "pip", "install", "--quiet", "--python", python, *pins, url)
    yield folder, installer, url
    shutil.rmtree(folder)


def test_it_works_outside_the_checkout(installed, origins, endpoint, monkeypatch):
    folder, installer, url = installed
    program = [str(folder / "bin/caption-assets")]
    (packages,) = folder.glob("lib/*/site-packages")

    assert [name for name in origins["package"] if not (packages / name).is_file()] == []
    assert (packages / "caption_assets/py.typed").exists()
    assert not any((packages / name).exists() for name in ("torch", "vllm", "tests"))
    assert call(*program, "--version").split() == ["caption-assets", version("caption-assets")]
    typed = {"_CAPTION_ASSETS_COMPLETE": "complete_bash", "COMP_CWORD": "1"}
    typed |= {"COMP_WORDS": "caption-assets doc"}
    assert call(*program, env=os.environ | typed).split() == ["doctor"]

    write_folder(Path("photos"), range(6))
    call(*program, "run", "./photos", "--endpoint", endpoint.url, "--chunk-size", 2, "--limit", 2)
    assert status("photos")["captioned"] == 2
    _materialize_one_partition(folder)
    assert status("photos")["captioned"] == endpoint.count == 4
    _use_the_api_and_the_component(folder, endpoint)
    if sys.version_info < (3, 13):  # Later, this extra needs a Rust compiler.
        _install_an_extra_as_told(program, url)

    if installer == "uv" or ALL:
        _ask_for_a_missing_engine(program)
        _submit_to_slurm(program, packages, monkeypatch)
        with viewing("view", "photos", program=program) as get:
            assert json.loads(get("overview"))["tally"]["captioned"] == 4
            assert "<html" in get("")
        call(*program, "add", "photos", "--watch", 2)
        with running_ui(program=program):
            write_folder(Path("photos"), [6])
            eventually(lambda: status("photos")["captioned"] == 7, seconds=400, every=1)


def _ask_for_a_missing_engine(program):
    refusal = call(*program, "run", "./photos", "--store", "other", "--engine", "cpu", code=1)
    (line,) = [line.strip() for line in refusal.splitlines() if "pip install" in line]
    assert "caption-assets[cpu] @ " in line
    assert line in call(*program, "doctor", "--store", "other", code=1)


def _materialize_one_partition(folder):
    first = next(p for p in status("photos", "--partitions")["partitions"] if p["missing"])
    words = ["asset", "materialize", "-m", "caption_assets.definitions"]
    words += ["--select", first["asset"], "--partition", first["partition"]]
    home = {"DAGSTER_HOME": str(Path("dagster_home").absolute())}
    call(folder / "bin/dagster", *words, env=os.environ | home)


def _use_the_api_and_the_component(folder, endpoint):
    write_folder(Path("birds"), [10, 11])
    script = API_SCRIPT.format(endpoint=endpoint.url)
    assert "2 captioned" in call(folder / "bin/python", "-c", script)

    write_folder(Path("pets"), [20, 21, 22])
    Path("pets.py").write_text(COMPONENT.format(endpoint=endpoint.url))
    words = ["asset", "materialize", "-f", "pets.py"]
    call(folder / "bin/dagster", *words, "--select", "pets/dataset/source,pets/dataset/captions")
    assert status("pets", "--store", "declared")["captioned"] == 3
    assert endpoint.count == 4 + 2 + 3


def _install_an_extra_as_told(program, url):
    export = [*program, "export", "photos", "--to", "out.jsonl", "--max-clip-tokens", 75]
    words = shlex.split(call(*export, code=2).partition("tokenizer: ")[2])
    assert words[-1].replace("//localhost/", "///").startswith(f"caption-assets[clip] @ {url}")
    call(*(UV if words[0] == "uv" else words[:1]), *words[1:])
    call(*export)


def _submit_to_slurm(program, packages, monkeypatch):
    write_program(Path("bin/sbatch"), 'printf "%s\\n" "$@" >> sbatch.txt; echo 7')
    write_program(Path("bin/squeue"), "true")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    call(*program, "slurm", "submit", "photos")
    script = packages / "caption_assets/slurm/worker.sbatch"
    assert str(script) in Path("sbatch.txt").read_text(encoding="utf-8").splitlines()
