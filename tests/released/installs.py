"""The checkout and a release, each as a `headroom` that can be run."""

import json
import os
import re
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from tests.support.stage import ROOT


class Install:
    def __init__(self, source, *python):
        self.source = source
        self.python = python
        self.program = (*python, "-m", "headroom")

    def headroom(self, *arguments, stdin="", codes=(0,), **variables):
        """What one command prints."""
        return _output([*self.program, *arguments], stdin, codes, variables)

    def json(self, *arguments, **options):
        return json.loads(self.headroom(*arguments, "--json", **options))

    def evaluate(self, script, given=None, **variables):
        """Runs a script in this install's interpreter. It is given JSON, and prints JSON."""
        return json.loads(_output([*self.python, "-c", script], json.dumps(given), (0,), variables))


class Release(Install):
    def __init__(self, commit):
        self.prefix = ROOT / ".venv/released" / commit
        assert (self.prefix / ".ready").exists(), f"{commit} is not installed: run `make test-released`"
        # With -I, neither PYTHONPATH nor the working directory can lead it to the checkout.
        super().__init__(self.prefix / "source", str(self.prefix / "bin/python"), "-I")

    @cached_property
    def manual(self):
        """The text of its user docs."""
        return "\n".join(
            path.read_text() for path in (self.source / "README.md", *self.source.glob("docs/**/*.md"))
        )

    @cached_property
    def shown(self):
        """The names that its user docs show as code. Only those are promised."""
        code = re.findall(r"```.*?```|`[^`\n]+`", self.manual, re.DOTALL)
        return set(re.findall(r"\w+", " ".join(code)))

    def promised(self, statements):
        """Those of the statements of `shapes.fields` whose last name is shown."""
        return {
            each for each in statements if self.shown & set(re.findall(r"\w+", each.partition(": ")[0])[-1:])
        }

    def runs(self, process):
        words = Path(f"/proc/{process.pid}/cmdline").read_text().split("\0")
        return tuple(words[: len(self.program)]) == self.program


NEW = Install(ROOT, sys.executable)


def _output(command, stdin, codes, variables):
    env = {name: text for name, text in os.environ.items() if not name.startswith(("HEADROOM_", "KCS_"))}
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            command, input=stdin, env=env | variables, cwd=folder, capture_output=True, text=True, check=False
        )
    assert result.returncode in codes, result.stderr
    return result.stdout
