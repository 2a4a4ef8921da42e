"""`rag-tools web` in a real browser, against the scripted model."""

import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.chat_server import ChatServer, Chunks, Failure, call
from tests.web.server_process import TIMEOUT_SECONDS, run_server

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
COMMAND = ["-m", "rag_tools.cli", "web", "documents", "--port", "0"]
TOKEN = "a-token-for-this-test"
HOSTILE_FILE_NAME = "<img src=loaded onerror=window.ran=1>{{6*7}}`${window.ran=1}`.md"
HANDBOOK = """\
# Handbook

## Hours

A week has 38 working hours.

## Leave

Employees get 27 days of vacation a year.

## Parking

Bicycles go in the yard.
"""
TOOLS_MODULE = '''
import asyncio
from pathlib import Path
from rag_tools import tool


@tool(requires_approval=True)
async def send_order(item: str):
    """Order an item."""
    yield "Contacting the supplier"
    while not Path("supplier-replied").exists():
        await asyncio.sleep(0.05)
    Path(f"ordered-{item}").touch()
    yield "Ordered"
'''

pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH"),
    pytest.mark.asyncio(loop_scope="module"),
]
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


@pytest.fixture(scope="module")
def model():
    with ChatServer() as server:
        yield server


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("web")
    (directory / "documents").mkdir()
    (directory / "documents/handbook.md").write_text(HANDBOOK)
    (directory / "documents/expenses.txt").write_text("Receipts for vacation travel are not reimbursed to employees.")
    (directory / "documents/damaged.pdf").write_bytes(b"%PDF-1.7 truncated")
    (directory / "shop.py").write_text(TOOLS_MODULE)
    return directory


@pytest.fixture(scope="module")
def url(model, working_directory):
    arguments = [*COMMAND, "--model", "scripted", "--tools", "shop:send_order"]
    with run_server(arguments, working_directory, **model.environment) as server_url:
        yield server_url


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM)


@pytest_asyncio.fixture(loop_scope="module")
async def open_page(browser):
    """A function that opens a URL as a new visitor."""
    script_errors = []

    async def open_url(url, **options):
        page = await browser.new_page(**options)
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.on("pageerror", lambda error: script_errors.append(error))
        await page.goto(url)
        return page

    yield open_url
    for context in browser.contexts:
        await context.close()
    assert script_errors == []


@pytest.fixture
def other_origin():
    """A second loopback server, which records the paths that are requested from it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


async def submit_text(page, text):
    await page.wait_for_function("window.did_handshake")
    await expect(page.get_by_role("button", name="Stop", exact=True)).to_be_hidden()
    await page.get_by_role("textbox").fill(text)
    await page.keyboard.press("Enter")


async def focus_with_keyboard(page, locator, key="Shift+Tab"):
    await expect(locator).to_be_visible()
    for _ in range(30):
        await page.keyboard.press(key)
        if await locator.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"{key} does not reach {locator}")


def echo_questions(request):
    return "Heard " + ", ".join(message["content"] for message in request.messages if message["role"] == "user")


async def test_markdown_streams_across_a_reload_and_citation_opens_by_keyboard(open_page, url, model):
    resume = threading.Event()
    ending = "\n\n| Kind | Days |\n|---|---|\n| Paid | 27 |\n\n```python\nprint(days[1])\n```"
    chunks = [{"content": "You get **27 days** [1]."}, lambda: resume.wait(TIMEOUT_SECONDS), {"content": ending}]
    model.add(call("search_documents", query="days of vacation a year"), Chunks(chunks))
    page = await open_page(url)
    await submit_text(page, "How much vacation do I get?")
    await expect(page.locator(".answer strong")).to_have_text("27 days")
    await expect(page.locator(".answer a.citation")).to_have_text("1")
    await page.reload()
    resume.set()
    await expect(page.get_by_role("cell", name="Paid")).to_be_visible()
    await expect(page.locator(".answer pre")).to_have_text("print(days[1])")
    await expect(page.locator(".cited .source")).to_have_text([re.compile(r"handbook.md, lines? \d.*Leave")])
    await expect(page.locator(".uncited .source").first).to_be_hidden()

    await focus_with_keyboard(page, page.locator(".answer a.citation"))
    await page.keyboard.press("Enter")
    await expect(page.locator(".passage.highlighted")).to_contain_text(["27 days of vacation"])
    await expect(page.locator(".passage:not(.highlighted)")).to_contain_text(["38 working hours", "in the yard"])
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("dialog")).to_be_hidden()


async def test_conversations_are_private_survive_a_failure_and_can_be_deleted(open_page, url, model):
    model.add(echo_questions, echo_questions, Failure(401, "Incorrect API key."), echo_questions)
    first = await open_page(url)
    await submit_text(first, "one")
    await expect(first.locator(".answer")).to_have_text("Heard one")
    await expect(first).to_have_url(re.compile("chat="))
    second = await open_page(first.url)
    await submit_text(second, "two")
    await expect(second.locator(".answer")).to_have_text(["Heard two"])
    await expect(second.locator(".chat-entry a")).to_have_text(["two"])
    await submit_text(first, "three")
    await expect(first.locator(".notice.error")).to_contain_text("key")
    await submit_text(first, "four")
    await expect(first.locator(".answer").last).to_have_text("Heard one, four")

    await first.get_by_role("button", name="Delete conversation: one").click()
    await first.get_by_role("button", name="Delete", exact=True).click()
    await expect(first.get_by_text("What would you like to know?")).to_be_visible()
    await expect(first.locator(".chat-entry")).to_have_count(0)


async def test_answer_can_be_stopped_at_phone_width(open_page, url, model):
    resume = threading.Event()
    wide_text = "x" * 300 + "\n\n```\n" + "y" * 300 + "\n```\n\n" + "| column " * 30 + "|\n" + "|-" * 30 + "|\n"
    model.add(Chunks([{"content": wide_text}, lambda: resume.wait(TIMEOUT_SECONDS), {"content": "\n\nToo late"}]))
    page = await open_page(url, viewport={"width": 375, "height": 700})
    await submit_text(page, "Write a lot")
    await expect(page.locator(".answer table")).to_be_visible()
    await page.get_by_role("button", name="Stop").click()
    await expect(page.get_by_text("Stopped.")).to_be_visible()
    resume.set()
    assert await page.evaluate("document.documentElement.scrollWidth") <= 375
    await expect(page.locator(".answer")).not_to_contain_text("Too late")
    await page.get_by_role("button", name="Menu").click()
    await expect(page.get_by_role("link", name="Write a lot")).to_be_in_viewport()


async def test_tool_runs_only_after_approval_and_shows_progress(open_page, url, model, working_directory):
    model.add(call("send_order", item="bell"), call("send_order", item="lamp"), "Done.")
    page = await open_page(url)
    await submit_text(page, "Order something")
    await expect(page.locator(".approval")).to_contain_text('"item": "bell"')
    await page.get_by_role("button", name="Deny").click()
    await expect(page.locator(".approval").last).to_contain_text('"item": "lamp"')
    await focus_with_keyboard(page, page.get_by_role("button", name="Approve"))
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Contacting the supplier")).to_be_visible()
    (working_directory / "supplier-replied").touch()
    await expect(page.locator(".answer")).to_have_text("Done.")
    assert [path.name for path in working_directory.glob("ordered-*")] == ["ordered-lamp"]


async def test_documents_page_follows_the_directory_and_takes_uploads(open_page, url, working_directory):
    page = await open_page(f"{url}/documents")
    # Playwright starts to intercept file choosers asynchronously, so a listener added at the key press can miss one.
    page.on("filechooser", lambda chooser: None)
    indexed = page.locator(".indexed")
    await expect(page.locator(".skipped")).to_contain_text(re.compile(r"damaged\.pdf.*damaged"))
    (path := working_directory / "documents/new.txt").write_text("The canteen opens at noon.")
    await expect(indexed).to_contain_text("new.txt")
    path.unlink()
    await expect(indexed).not_to_contain_text("new.txt")

    await focus_with_keyboard(page, page.get_by_role("button", name="Upload files").first, "Tab")
    async with page.expect_file_chooser() as chooser:
        await page.keyboard.press("Enter")
    files = {"notes.txt": b"The safe is behind the painting.", "empty.txt": b""}
    uploads = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    await (await chooser.value).set_files(uploads)
    await expect(page.get_by_text('"empty.txt" was not added')).to_be_visible()
    await indexed.get_by_role("button", name="notes.txt", exact=True).click()
    await expect(page.get_by_role("dialog")).to_contain_text("behind the painting")
    await page.get_by_role("button", name="Close").click()
    await page.get_by_role("button", name="Delete notes.txt").click()
    await page.get_by_role("button", name="Delete", exact=True).click()
    await expect(indexed).not_to_contain_text("notes.txt")


async def test_hostile_text_runs_no_script_and_loads_nothing(open_page, url, model, working_directory, other_origin):
    markup = (
        f'<img src="{other_origin.url}/html" onerror="window.ran=1"> <script>window.ran=1</script> {{{{ 6*7 }}}} '
        f"![x]({other_origin.url}/markdown) [click](javascript:window.ran=1) <iframe src={other_origin.url}></iframe> "
        f'<style>@import "{other_origin.url}/css";</style> `${{window.ran=1}}`'
    )
    (working_directory / "documents" / HOSTILE_FILE_NAME).write_text(f"The newsletter template is {markup}")
    model.add(call("search_documents", query=f"newsletter template {markup}"), f"See [1]. {markup}")

    async def assert_page_is_inert():
        assert await page.locator("#app, .q-dialog").locator("img, script, iframe, style, [onerror]").count() == 0
        assert await page.locator("a[href^=javascript]").count() == 0
        assert await page.evaluate("window.ran") is None

    # Escaping has to hold by itself, so the Content-Security-Policy is off.
    page = await open_page(f"{url}/documents", bypass_csp=True)
    await expect(page.get_by_role("button", name=HOSTILE_FILE_NAME)).to_be_visible()
    await assert_page_is_inert()
    await page.goto(url)
    await submit_text(page, markup)
    await expect(page.locator(".cited")).to_contain_text(HOSTILE_FILE_NAME)
    await assert_page_is_inert()
    await page.reload()  # The saved turn is now embedded in the page's own script.
    await expect(page.locator(".question")).to_have_text(markup)
    await page.locator(".answer a.citation").click()
    await expect(page.locator(".passage.highlighted")).to_contain_text("<script>window.ran=1</script> {{ 6*7 }}")
    await assert_page_is_inert()
    await page.goto(f"{url}/search?q=newsletter template")
    await expect(page.locator(".result").first).to_contain_text(HOSTILE_FILE_NAME)
    await assert_page_is_inert()

    load_image = "url => new Promise(resolve => Object.assign(new Image(), {onerror: resolve, src: url}))"
    await (await open_page(url)).evaluate(load_image, f"{other_origin.url}/with-policy")
    await page.evaluate(load_image, f"{other_origin.url}/control")
    assert other_origin.paths == ["/control"]


async def test_without_a_model_a_signed_in_visitor_can_search(open_page, tmp_path):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/handbook.md").write_text(HANDBOOK)
    with run_server(COMMAND, tmp_path, RAG_TOOLS_WEB_TOKEN=TOKEN) as url:
        page = await open_page(url)
        await page.get_by_label("Access token").fill("incorrect")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
        await page.get_by_label("Access token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("--model NAME")).to_be_visible()
        await submit_text(page, "vacation days")
        await expect(page.locator(".result").first).to_contain_text("27 days")
        await page.close()


async def test_conversation_survives_a_restart_and_citation_scrolls_into_view(open_page, model, tmp_path):
    (tmp_path / "documents").mkdir()
    sections = [f"## Shelf {number}\n\nShelf {number} holds {number * 7} boxes of spare parts." for number in range(15)]
    (path := tmp_path / "documents/handbook.md").write_text("\n\n".join([*sections, HANDBOOK]))
    model.add(call("search_documents", query="days of vacation a year"), "27 days [1].", echo_questions)
    arguments = [*COMMAND, "--model", "scripted"]
    with run_server(arguments, tmp_path, **model.environment) as url:
        page = await open_page(url, viewport={"width": 375, "height": 700})
        await submit_text(page, "one")
        await page.locator(".cited .source").click()
        await expect(page.locator(".passage.highlighted")).to_be_in_viewport(ratio=1)
        await expect(page.get_by_text("Shelf 0 holds")).to_have_count(0)
        await page.get_by_role("button", name="Show earlier text").click()
        await expect(page.get_by_text("Shelf 0 holds")).to_have_count(1)
        query = page.url.partition("?")[2]
    path.unlink()
    with run_server(arguments, tmp_path, **model.environment) as url:
        await page.goto(f"{url}/?{query}")
        await submit_text(page, "two")
        await expect(page.locator(".answer").last).to_have_text("Heard one, two")
        await page.locator(".answer a.citation").click()
        await expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"not in the index now.*27 days", re.S))
        await page.close()
