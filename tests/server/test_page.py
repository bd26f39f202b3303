"""The review page, end to end in Chromium."""

from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect

import pyindex
from benchmarks.serving import READ_TOKEN, TOKEN, serving
from tests.subjects import QUICK, contents, gallery, save, shot

HOSTILE = "<img src=x onerror=alert(1)> 'a' \"b\" & #?/"
expect.set_options(timeout=30_000)


@contextmanager
def opened(browser, database, token=TOKEN, width=1280):
    """A page that must raise no error, and ask for nothing from elsewhere."""
    with (
        serving(database) as url,
        browser.new_context(viewport={"width": width, "height": 900}) as context,
    ):
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith((url, "blob:")) or problems.append(r.url))
        page.goto(f"{url}/#token={token}")
        yield page
        assert problems == []


def idle(page):
    expect(page.locator("body")).not_to_have_class("busy")
    return page


def visit(page, screen):
    page.get_by_role("link", name=screen, exact=True).first.click()
    expect(page.locator("nav [aria-current]")).to_have_text(screen)
    return idle(page)


def says(page, text):
    expect(page.locator("#toast")).to_contain_text(text)
    return idle(page)


def test_a_queue_is_reviewed_by_keyboard(browser, path, tmp_path):
    for subject in (1, 2, 3):
        save(tmp_path / f"new/{subject}.png", shot(subject, 9))
    with pyindex.build(gallery(8, 4), path, auto_refit=False, **QUICK) as index:
        index.scan(tmp_path / "new")
        with opened(browser, path) as page:
            shown = page.locator("dd").first
            expect(page.locator(".panel.best img")).to_have_count(4)
            assert "token" not in page.url
            first = shown.inner_text()
            idle(page).keyboard.press("z")
            expect(page.locator(".viewer img")).to_have_css("scale", "3")
            page.keyboard.press("1")
            says(page, f"Named 1 sample s{first[0]}.").keyboard.press("u")
            says(page, "Undone.")
            expect(shown).to_have_text(first)
            page.keyboard.press("x")
            says(page, "will not be suggested")
            expect(page.locator(".panel").first).not_to_contain_text(f"s{first[0]}")
            page.keyboard.press("n")
            page.keyboard.type(f"{HOSTILE}\n")
            says(page, HOSTILE)
            for _ in range(2):
                key = shown.inner_text()
                idle(page).keyboard.press("s")
                expect(page.locator("main")).not_to_contain_text(key.join(["new/", ""]))
            expect(page.locator("h1")).to_have_text("You have been through the queue")
        assert (contents(index)[first], len(index.unlabelled())) == (HOSTILE, 2)


def test_a_catalogue_is_made_and_kept_by_mouse_at_tablet_width(browser, corpus, path, tmp_path):
    with pyindex.create(path, **QUICK) as index:
        index.scan(corpus)
        with opened(browser, path, width=768) as page:
            page.get_by_role("link", name="See the groups").click()
            group = page.locator("form.panel").first
            group.locator("label").last.click()
            left_out = group.locator("img").last.get_attribute("alt")
            for name in (HOSTILE, "grace", "alan"):
                group.get_by_label("Name this group").fill(name)
                group.get_by_role("button").click()
                says(page, name)
            assert index.get(left_out).identity is None

            visit(page, "Identities").get_by_label("Search by name").fill("<img")
            page.keyboard.press("Enter")
            expect(page.locator(".grid a")).to_have_count(1)
            page.locator(".grid a").click()
            page.get_by_label("New name").fill("ada")
            page.get_by_role("button", name="Rename").click()
            says(page, f"Renamed {HOSTILE} to ada.").get_by_label("Merge into").fill("nobody")
            page.get_by_role("button", name="Merge").click()
            says(page, "no such identity").get_by_label("Merge into").fill("grace")
            page.get_by_role("button", name="Merge").click()
            says(page, "Merged ada into grace.").locator(".grid a").first.click()
            page.get_by_label("The right name").fill("alan")
            page.get_by_role("button", name="Correct").click()
            says(page, "Named 1 sample alan.")
            visit(page, "History").get_by_role("button", name="Undo", exact=True).first.click()
            says(page, "Undone.")

            with page.expect_download() as download:
                page.get_by_role("button", name="Download table").click()
            assert download.value.path().read_text("utf-8-sig").count("\n") == 1 + len(index)
            visit(page, "Identify").set_input_files(
                "[data-upload]", index.samples("alan")[0].source
            )
            expect(page.locator(".panel").first).to_contain_text("alan")
            for screen in ("Health", "Review", "Groups", "History", "Identities"):
                assert visit(page, screen).evaluate("document.documentElement.scrollWidth") <= 768

            page.locator(".grid a").first.click()
            expect(page.locator("h1")).to_contain_text("alan")
            for answer in ("Cancel", "Remove for good"):
                assert "alan" in index.counts()
                idle(page).get_by_role("button", name="Remove", exact=True).click()
                page.get_by_role("button", name=answer).click()
            says(page, "Removed.")
        assert list(index.identities()) == ["grace"]


def test_signing_in_read_only_kinds_with_no_picture_and_failures(browser, path):
    vectors = np.random.default_rng(0).normal(size=(9, 40))
    with pyindex.build(
        pyindex.Samples(vectors[:8], np.arange(8) % 4), path, kind="vector"
    ) as index:
        index.scan(vectors[8:])
    with opened(browser, path, token="wrong") as page:
        expect(page.locator("main")).to_contain_text("That token was not accepted.")
        page.get_by_label("Token").fill(READ_TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(".viewer")).to_contain_text("no picture")
        expect(page.locator("[data-post]")).to_have_count(0)
        expect(visit(page, "History").locator("h1")).to_have_text("No edits yet")
        page.context.set_offline(True)
        page.get_by_role("link", name="Health").click()
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer.")
