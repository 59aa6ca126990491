import pytest


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens a page in the browser, and asserts that it loads with no error."""

    def open_page(html):
        (tmp_path / "page.html").write_text(html, "utf-8")
        browser.get((tmp_path / "page.html").as_uri())
        assert browser.get_log("browser") == []
        return browser

    return open_page
