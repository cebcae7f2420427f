import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_the_links_lead_somewhere(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "example"})
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w./]+\.md)", text))


def test_ci_runs_the_readmes_test_command():
    command = re.search(r".*pytest", (ROOT / "README.md").read_text())[0]
    assert command in (ROOT / ".ci" / "run").read_text()
