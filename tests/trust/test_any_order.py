"""After any mix of what people do, no sidecar describes another picture, and no edit is gone.

A picture is known by its scene, which outlasts crops and names. The stand-in model's caption holds
a number that it reads from the pixels, and an edit names its scene.
"""

import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.cli import cli, exported
from tests.support.pictures import number_in
from tests.support.scenes import cropped, scene
from tests.support.web import PictureHost

SCENES = range(4)
ONE = st.sampled_from(SCENES)


def machine(endpoint, host, root, on_the_web):
    class Project(RuleBasedStateMachine):
        @initialize()
        def start(self):
            os.chdir(tempfile.mkdtemp(dir=root))
            self.bytes = {n: scene(n) for n in SCENES}
            self.scene_of = {number_in(data): n for n, data in self.bytes.items()}
            self.order, self.dead, self.edits, self.steps = list(SCENES), set(), {}, 0
            self.targets = ["copies", "more" if on_the_web else "photos"]
            Path("photos").mkdir()
            self.lay_out()
            source = ["list.txt", "--allow-private-hosts"] if on_the_web else ["./photos"]
            cli("run", *source, "--name", "set", "--endpoint", endpoint.url)
            for target in self.targets:
                self.export_to(target, pictures=True)
            self.edit(1)

        def lay_out(self, changed=SCENES, listed=True):
            """A folder's files are numbered by `order`, and so are a list's rows."""
            host.files = {f"/s{n}": self.bytes[n] for n in SCENES if n not in self.dead}
            if on_the_web and listed:
                Path("list.txt").write_text("".join(f"{host.base}/s{n}\n" for n in self.order))
            for n in () if on_the_web else changed:
                Path(f"photos/{self.order.index(n)}.jpg").write_bytes(self.bytes[n])

        def key(self, n):
            place = self.order.index(n)
            return f"list/{place:09}" if on_the_web else f"{place}.jpg"

        def export_to(self, target, *, pictures):
            flags = ["--pictures"] if pictures and target != "photos" else []
            cli("export", "set", "--format", "txt", "--to", target, *flags, code=None)

        @rule(other_prompt=st.booleans())
        def run(self, other_prompt=False):
            self.steps += 1
            prompt = ["--prompt", f"Prompt {self.steps}."] if other_prompt else []
            cli("run", "set", *prompt)

        @rule(n=ONE)
        def edit(self, n):
            self.steps += 1
            self.run()
            self.edits[n] = f"Edit {self.steps} of scene {n}."
            cli("edit", "set", self.key(n), self.edits[n])

        @rule(n=ONE)
        def crop(self, n):
            self.run()
            if n not in self.dead:
                self.bytes[n] = cropped(self.bytes[n], 0.9)
                self.scene_of[number_in(self.bytes[n])] = n
                self.lay_out([n], listed=False)
                # A URL that has been captioned is fetched again only when that is asked for.
                cli("redo", "set", "--key", self.key(n)) if on_the_web else self.run()

        @rule(order=st.permutations(SCENES), run=st.booleans())
        def renumber(self, order, run):
            moved = [n for n in SCENES if order.index(n) != self.order.index(n)]
            self.order = list(order)
            self.lay_out(moved)
            if run:
                self.run()
            # The sidecars have stayed behind, so the step ends with the export that mends them.
            self.export_to(self.targets[1], pictures=False)

        @rule()
        def move_the_project(self):
            moved = Path.cwd().rename(tempfile.mktemp(dir=root))
            os.chdir(moved)

        @precondition(lambda self: on_the_web and len(self.dead) < 2)
        @rule(n=ONE)
        def kill_a_link(self, n):
            self.dead.add(n)
            host.files.pop(f"/s{n}", None)

        @rule(n=ONE, run=st.booleans())
        def redo(self, n, run):
            self.run()
            cli("redo", "set", "--key", self.key(n), *([] if run else ["--no-run"]))

        @rule(flags=st.sets(st.sampled_from(["--deleted", "--all"])))
        def prune(self, flags):
            self.run()
            cli("prune", "set", "--yes", *sorted(flags))

        @rule(which=st.integers(0, 1), pictures=st.booleans())
        def export(self, which, pictures):
            self.export_to(self.targets[which], pictures=pictures)

        @invariant()
        def no_sidecar_describes_another_picture(self):
            for sidecar in (
                file for target in self.targets for file in Path(target).rglob("*.txt")
            ):
                text, picture = sidecar.read_text(), sidecar.with_suffix(".jpg")
                number = int(re.search(r"(\d+)\.$", text)[1])
                described = number if text.startswith("Edit") else self.scene_of[number]
                if picture.exists():
                    assert self.scene_of[number_in(picture.read_bytes())] == described, sidecar

        @invariant()
        def no_edit_is_gone(self):
            lost = cli("edit", "set", "--lost").out
            if lost:  # Only until a run has hashed the rows that have been renumbered.
                self.run()
                assert cli("edit", "set", "--lost").out == ""
            shown = [row["captions"][0] for row in exported("set") if row["edited"]]
            assert sorted(shown) == sorted(self.edits.values())

    return Project


@pytest.mark.parametrize("on_the_web", [False, True], ids=["folder", "list"])
@pytest.mark.heavy
def test_sidecars_and_edits_hold_after_every_step(endpoint, tmp_path, on_the_web):
    with PictureHost() as host:
        run_state_machine_as_test(
            machine(endpoint, host, tmp_path, on_the_web),
            settings=settings(
                max_examples=int(os.environ.get("TRUST_EXAMPLES", 4)),
                stateful_step_count=10,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            ),
        )
