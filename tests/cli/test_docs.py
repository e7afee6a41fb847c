"""The manual."""

import re

from tests.harness import ROOT
from tests.reference import FOLDER, pages


def test_the_reference_is_what_the_components_declare():
    written = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert written == pages(), "run: ./x exec python -m tests.reference"


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/tasks/*")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], (page, anchor)
