"""The manual, against the files and the code that it names."""

import re
import shlex

import pytest
import yaml

from aggregator.model.trigger import parse_trigger
from headroom.cli import COMMANDS
from tests.support.forking import headroom
from tests.support.stage import ROOT

PAGES = {path: path.read_text() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))}


def blocks(language):
    return [
        each for text in PAGES.values() for each in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


def commands():
    """The arguments of each `headroom` in a shell example."""
    lines = (line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines())
    found = (re.search(rf"(?:^|\| |-- )headroom ((?:{'|'.join(COMMANDS)})\b[^|>#]*)", line) for line in lines)
    return [shlex.split(each[1]) for each in found if each]


def test_every_link_leads_somewhere():
    broken = []
    for path, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / name).resolve() if name else path
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            broken += [(path.name, name, anchor)] * (not target.exists() or anchor not in {"", *anchors})
    assert broken == []


def test_every_diagnosis_is_explained():
    source = "".join(path.read_text() for path in ROOT.glob("aggregator/diagnoses/*.py"))
    kinds = set(re.findall(r'(?:fault|warning)\)?\(\s*"([a-z-]+)"', source))
    table = PAGES[ROOT / "docs/reference/monitoring.md"].partition("## ")[0]
    assert kinds == set(re.findall(r"`([a-z-]+)`", "".join(re.findall(r"^\| `[^|]*", table, re.MULTILINE))))


def test_every_trigger_in_an_example_is_taken():
    examples = [yaml.safe_load(block) for block in blocks("yaml") if "scalerAddress" in block]
    triggers = [each for example in examples for each in example.get("spec", example)["triggers"]]
    assert [parse_trigger(each["metadata"]) for each in triggers if "external" in each["type"]]


@pytest.mark.parametrize("arguments", commands(), ids=" ".join)
def test_each_command_in_an_example_has_its_flags_and_each_inject_runs(arguments, tmp_path):
    usage = headroom(arguments[0], "--help").stdout
    assert [word for word in arguments if word.startswith("--") and word.partition("=")[0] not in usage] == []
    if arguments[0] == "inject":
        shop, url = (ROOT / "tests/manifests/shop.yaml").read_text(), "redis://redis/0"
        (tmp_path / arguments[1]).write_text(shop)
        words = [url if word in ("URL", "$REDIS") else word for word in arguments]
        result = headroom(
            *words, cwd=tmp_path, stdin=shop, HEADROOM_IMAGE="headroom:1", HEADROOM_REDIS_URL=url
        )
        assert "HEADROOM_POOL" in result.stdout, result.stderr
