"""The pages that derive from the code. Run as a script, it rewrites them."""

from support import checks_page, tables_page
from support.protos import ROOT

PAGES = {ROOT / "docs/tables.md": tables_page.page, ROOT / "docs/checks.md": checks_page.page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page())
