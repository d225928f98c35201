"""The Python in the docs runs. The blocks of one page share their variables."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCKS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_a_page_runs(page, request):
    source = "\n".join(BLOCKS[page])
    if '"opencl"' in source:
        request.getfixturevalue("any_opencl_device")
    exec(compile(source, page, "exec"), {})
