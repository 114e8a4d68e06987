import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_python_example_runs(phantoms, monkeypatch):
    monkeypatch.chdir(phantoms)
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL).group(1), names)
    assert {tuple(cuboid["image"].shape) for cuboid in names["cuboids"]} == {(1, 64, 64, 96)}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / target, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert links
    for target, anchor in links:
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
