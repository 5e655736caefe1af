"""Getting a physicist and readers signed in, in Chromium."""

from tests.site.server import PATIENCE_S

PASSWORD = "tungsten anode"


def new_page(browser):
    page = browser.new_context(viewport={"width": 1366, "height": 800}).new_page()
    page.set_default_timeout(PATIENCE_S * 1000)
    return page


def create_first_user(page, server):
    page.goto(server.link)
    page.get_by_label("Username").fill("physicist")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.get_by_label("Password confirmation").fill(PASSWORD)
    page.get_by_role("button", name="Create and sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


def accept(page, link):
    page.goto(link)
    page.get_by_label("New password", exact=True).fill(PASSWORD)
    page.get_by_label("New password confirmation").fill(PASSWORD)
    page.get_by_role("button", name="Save and sign in").click()
    page.get_by_role("link", name="Start").click()
