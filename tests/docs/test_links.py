"""Every relative link in the Markdown files resolves, and so does every page that the code names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = ["bench", "docs", "examples", "include", "python", "src", "tests", "tools"]


def files(*suffixes):
    found = [*ROOT.iterdir(), *(file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*"))]
    return sorted(file for file in found if file.suffix in suffixes)


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub derives them from the headings. A repeated one gets the suffixes -1, -2 and so on."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{n}" if (n := slugs[:index].count(slug)) else slug for index, slug in enumerate(slugs)}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def broken_links(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in links if not re.match(r"[a-z]+:", link) and not resolves(link, page)]


@pytest.mark.parametrize("page", files(".md"), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_anchor_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# C\n## C++\n## The `run` flag, again\n```sh\n# comment\n```\n")
    good = ["other.md", "other.md#c", "other.md#c-1", "other.md#the-run-flag-again", "#top", "https://example.com/x"]
    bad = ["absent.md", "other.md#c-2", "other.md#comment", "#bottom"]
    (tmp_path / "page.md").write_text("# Top\n" + "".join(f"[`text`]({link})\n" for link in good + bad))
    assert broken_links(tmp_path / "page.md") == bad


def test_pages_that_the_code_names_exist():
    named = {
        (str(file.relative_to(ROOT)), page)
        for file in files(".c", ".cpp", ".cuh", ".h", ".hpp", ".py", ".sh")
        for page in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    }
    assert named
    assert [(file, page) for file, page in sorted(named) if not resolves(page, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in (ROOT / "docs").rglob("*.md") if f"({page.relative_to(ROOT)})" not in readme] == []
