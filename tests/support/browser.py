"""What the tests of reports in a browser share. Their fixtures are in `tests/integration/conftest.py`."""

PHONE, LAPTOP = 360, 1280


def cells(page, selector):
    """The texts of each row's cells, but for those that have none."""
    script = "rows => rows.map(row => [...row.children].map(cell => cell.innerText.trim()).filter(Boolean))"
    return page.eval_on_selector_all(selector, script)
