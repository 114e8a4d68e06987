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


def test_the_pages_on_the_python_api_run(small_set, monkeypatch, on_torch, untested_export):
    monkeypatch.setattr("oncoseg.pipeline.export.onnx_file.write_onnx", lambda *_: "")
    monkeypatch.setattr("oncoseg.pipeline.planning.ct._SIZES", [(0, (8, 16), 16**3)])
    monkeypatch.chdir(small_set.rename(small_set.with_name("scans")).parent)
    page, names = (ROOT / "docs/python.md").read_text(encoding="utf-8"), {}
    for snippet in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(snippet, names)
    assert names["result"].mask.any()
    assert (names["from_array"].mask == names["result"].mask).all()
    assert names["summary"]["dice"]["mean"] == names["of_any_masks"]["dice"]["mean"] > 0.5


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
