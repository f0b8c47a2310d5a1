import shutil

import pytest

import reflectrec as rr

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")
def test_page_searches_rates_and_explains(start_server, model_path):
    expect, model = playwright.expect, rr.load(model_path)
    expect.set_options(timeout=60_000)
    with (
        start_server(model_path, api_key="secret") as (_, client),
        playwright.sync_playwright() as driver,
    ):
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(str(client.base_url))
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator("#recommendations-heading")).to_have_text("Popular with everyone")

        for search_text, rating in ("miserables", "1"), ("onerror", "5"):
            page.get_by_role("searchbox").fill(search_text)
            expected_title = model.search(search_text)["title"].item()
            expect(page.locator("#search-results bdi")).to_have_text([expected_title])
            page.locator("#search-results").get_by_role("button", name=rating).click()

        expected = model.recommend(history={"i0": 1, "i1": 5})["title"].to_list()
        expect(page.locator("#recommendations bdi")).to_have_text(expected)
        expect(page.locator(".explanation").first).to_contain_text("gave 5 to <img src=x")
        assert page.locator("img").count() == 0

        for _ in range(2):
            page.locator("#history").get_by_role("button", pressed=True).first.click()
        expect(page.locator("#recommendations-heading")).to_have_text("Popular with everyone")
        assert not errors
