"""Gives the site the checkout's layout, so that one relative link works in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

CHECKOUT = Path(__file__).resolve().parents[1]
LOCAL_LINK = re.compile(r"\]\((?!https?:)([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, the pages, and every file of the checkout that a page links to."""
    paths = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md"), CHECKOUT / "docs/site.css"]
    for path in paths:  # it grows as links are followed
        if path.suffix == ".md":
            links = {(path.parent / link).resolve() for link in LOCAL_LINK.findall(path.read_text("utf-8"))}
            paths += [link for link in links if link.is_file() and link not in paths]
    theme = [file for file in files if file.src_dir != config.docs_dir]
    own = [File(str(path.relative_to(CHECKOUT)), str(CHECKOUT), config.site_dir, False) for path in paths]
    return Files([*theme, *own])
