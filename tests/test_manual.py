"""The manual names only what exists."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SECTIONS = [part.split("\n", 1) for part in (ROOT / "docs/api.md").read_text("utf-8").split("\n## ")[1:]]


@pytest.mark.parametrize(("heading", "text"), SECTIONS, ids=[heading for heading, _ in SECTIONS])
def test_the_reference_has_every_public_name_with_its_arguments(heading, text):
    module = heading.strip("`") if heading.startswith("`") else None
    cells = " ".join(re.findall(r"^\| (`.*?) \|", text, re.MULTILINE))
    listed = dict(re.findall(r"`([\w.]+)(?:\((.*?)\))?`", cells))
    assert set(importlib.import_module(module).__all__ if module else ()) <= set(listed)
    for name, arguments in listed.items():
        found = pkgutil.resolve_name(f"{module}.{name}" if module else name)
        if arguments:
            names = arguments.split(", ")
            assert [known for known in inspect.signature(found).parameters if known in names] == names, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], name
