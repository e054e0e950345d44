"""The Markdown pages of the manual."""

from tests.support.project import REPOSITORY_ROOT

DOCUMENTATION_PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/**/*.md")])
