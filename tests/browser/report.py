"""Uses ktrail's HTML reports in Debian's Chromium. tests/suite/host/html.rs makes the pages."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright


@contextmanager
def opened(browser: Browser, file: str, **settings: object) -> Iterator[Page]:
    """The page must load nothing else, log nothing, and fit its window."""
    page, url, complaints = browser.new_page(**settings), Path(file).resolve().as_uri(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("dialog", lambda dialog: complaints.append(dialog.message))
    page.on("request", lambda it: None if it.url == url else complaints.append(it.url))
    page.goto(url)
    yield page
    assert page.locator("html").evaluate("it => it.scrollWidth <= it.clientWidth")
    assert not complaints, complaints
    page.close()


def tab_to(page: Page, selector: str) -> None:
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    raise AssertionError(f"Tab does not reach {selector}")


def by_mouse(page: Page, why: dict) -> None:
    finding = why["findings"][0]
    for sentence in why["answer"]:
        expect(page.locator("#answer")).to_contain_text(sentence.replace("`", ""))
    page.locator(".findings a").first.click()
    cause = page.locator(".cause:target")
    expect(cause).to_be_in_viewport()
    expect(cause).to_contain_text(why["evidence"][0]["text"])

    cause.get_by_role("link", name="function").first.click()
    expect(page.locator("#stacks input")).to_have_value(finding["functions"][0])
    found = page.locator(".graph .found").first
    expect(found).to_be_attached()
    found.click()
    assert page.locator(".graph :focus").evaluate("it => it.style.width") == "100%"
    page.get_by_role("button", name="Reset zoom").click()
    expect(page.locator(".graph .caller")).to_have_count(0)

    cause = page.locator(f"#cause-{finding['kind']}")
    cause.get_by_role("link", name="thread").first.click()
    expect(page.locator("#threads tbody tr:visible")).to_have_count(1)
    for order in "descending", "ascending":
        page.locator("#syscalls").get_by_role("button", name="Calls").click()
        expect(page.locator("#syscalls th[aria-sort]")).to_have_attribute("aria-sort", order)
        cells = page.locator("#syscalls tbody td:nth-child(3)").all_text_contents()
        calls = [int(cell.replace(",", "")) for cell in cells]
        assert len(set(calls)) > 2 and calls == sorted(calls, reverse=order == "descending")
    expect(page.locator(".timeline")).to_have_count(2)
    expect(page.get_by_role("img", name="the median is")).to_be_visible()


def by_keyboard(page: Page) -> None:
    tab_to(page, ".findings a")
    page.keyboard.press("Enter")
    expect(page.locator(".cause:target")).to_be_in_viewport()
    tab_to(page, ".flame:last-of-type .graph button")
    page.keyboard.press("ArrowDown")
    name = page.locator(".graph :focus").text_content()
    assert not name.startswith("all")
    page.keyboard.press("Enter")
    expect(page.locator(".graph .caller")).to_have_count(1)
    expect(page.locator(".graph :focus")).to_have_text(name)
    page.keyboard.press("Escape")
    expect(page.locator(".graph .caller")).to_have_count(0)
    tab_to(page, "th button")
    page.keyboard.press("Enter")
    expect(page.locator("th[aria-sort]")).to_have_count(1)


def use(browser: Browser, report: str, diff: str, why: str) -> None:
    backgrounds = set()
    for width, scheme in (1600, "light"), (400, "dark"):
        settings = {"viewport": {"width": width, "height": 900}, "color_scheme": scheme}
        with opened(browser, report, **settings) as page:
            by_mouse(page, json.loads(why))
            backgrounds.add(page.locator("body").evaluate("it => getComputedStyle(it).background"))
        for file in report, diff:
            with opened(browser, file, **settings) as page:
                by_keyboard(page)
    assert len(backgrounds) == 2
    with opened(browser, diff) as page:
        expect(page.locator(".graph .grew", has_text="sleeping +").first).to_be_visible()
    # A mail program may run no scripts.
    page = browser.new_page(java_script_enabled=False)
    page.goto(Path(report).resolve().as_uri())
    assert page.locator("#threads tbody tr").first.is_visible()


def names(browser: Browser, report: str) -> None:
    with opened(browser, report, viewport={"width": 400, "height": 900}) as page:
        expect(page.locator("h1")).to_contain_text("</title><script>alert(1)</script>")
        expect(page.locator("#threads")).to_contain_text("<img src=x:>")
        expect(page.locator("#files")).to_contain_text("<script>alert(1)<")
        expect(page.locator("#files")).to_contain_text("Left out:")
        expect(page.locator(".graph button", has_text="<img src=x:>").first).to_be_attached()
        assert [page.locator(tag).count() for tag in ("script", "img")] == [1, 0]


if __name__ == "__main__":
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        {"use": use, "names": names}[sys.argv[1]](chromium, *sys.argv[2:])
