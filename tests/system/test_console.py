"""The console, in a real Chromium."""

import os
import sqlite3
import subprocess
import sys
from base64 import b64encode
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import mossy
from tests.support.pictures import create_png
from tests.support.plants import PLANTS, create_controller, create_indicator, generate_daily_load, run_control_loop
from tests.support.processes import ROOT, Mossy, find_program
from tests.support.softmax_learner import install_softmax_learner

KEY = "open sesame"
MARKUP = "<img src=x onerror=alert(1)>"
PAGES = ["learn", "encounter", "decide", "memory", "gate", "controllers", "services"]


@pytest.fixture(scope="module")
def server(models, weights, tmp_path_factory):
    settings = models | {"model": "never-pulled", "weights": weights, "api_key": KEY}
    with Mossy(tmp_path_factory.mktemp("console"), **settings) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with mossy.connect(server.url, KEY) as connected:
        yield connected


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=45_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_program("chromium"), args=["--disable-background-networking"]
        )


@pytest.fixture
def page(browser, server):
    """A narrow viewport. Fails on a script error, a request to another origin or horizontal overflow."""
    page, errors = browser.new_page(base_url=server.url, viewport={"width": 380, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: server.url in request.url or errors.append(request.url))
    yield page
    assert not errors and page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()


def open_page(page, name):
    page.add_init_script(f"sessionStorage.setItem('key', '{KEY}')")
    page.goto(f"/#{name}")


def press_button(page, name):
    page.get_by_role("button", name=name).press("Enter")


def test_the_api_key_is_prompted_for_and_each_page_has_an_empty_state(page):
    page.goto("/")
    for key in ("wrong", KEY):
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(key + "\n")
        expect(page.get_by_text("rejected that key")).to_be_visible(visible=key != KEY)
    for index, name in enumerate(PAGES[:-1]):
        page.locator("nav a").nth(index).press("Enter")
        expect(page.locator("nav [aria-current]")).to_have_attribute("href", f"#{name}")
        expect(page.locator("main")).to_contain_text("Create an agent" if name == "decide" else ".")
        expect(page.locator("h1")).to_be_visible()
        expect(page.locator("main .empty").first).to_be_attached()
        expect(page.locator("main .error")).to_have_count(0)
    page.get_by_role("link", name="Services 1 not ready").press("Enter")
    expect(page.locator("main .error code").first).to_have_text("ollama pull never-pulled")
    page.route("**/v1/**", lambda route: route.abort())
    page.get_by_role("link", name="Memory").click()
    expect(page.get_by_role("alert")).to_contain_text("does not respond")


def test_training_on_a_new_subset_keeps_the_old_return_and_an_episode_can_be_stepped(page):
    open_page(page, "learn")
    press_button(page, "Train on the garden")
    expect(page.get_by_text("finished after 1,600")).to_be_visible()
    press_button(page, "Train on the poisons")
    expect(page.get_by_text("finished after 640")).to_be_visible()
    expect(page.locator(".chart polyline")).to_have_count(4)
    for text in page.locator(".metrics dd").all_inner_texts():
        achieved, optimal = map(float, text.split(" of "))
        assert achieved > 0.85 * optimal

    page.get_by_role("link", name="Step through an encounter").click()
    page.get_by_label("Object").select_option("kestrel")
    expect(page.locator("ol")).to_have_text("Observed class: bird")
    for step_count in range(2, 12):
        press_button(page, "Next step")
        expect(page.locator("ol li")).to_have_count(step_count)
        if page.locator("ol .badge").count():
            break
    expect(page.locator("ol li").last).to_have_text("Hide reward 1")
    expect(page.locator(".heat-map")).to_be_visible()


def test_feedback_updates_the_agent_and_user_input_is_not_markup(page, client):
    open_page(page, "decide")
    if not page.get_by_label("Actions, one per line").is_visible():
        page.get_by_text("Create an agent").click()
    page.get_by_label("Actions, one per line").fill(f"{MARKUP}: Refunds and charges\naccess: Passwords")
    press_button(page, "Create")
    expect(page.get_by_label("Text", exact=True)).to_be_focused()
    press_button(page, "Decide on the text")
    expect(page.get_by_role("alert")).to_contain_text("text")
    page.get_by_label("Text", exact=True).fill("I want a refund")
    press_button(page, "Decide on the text")
    expect(page.locator(".decision")).to_have_text(MARKUP)
    page.get_by_label("If wrong").select_option("access")
    press_button(page, "Wrong")
    expect(page.get_by_text("Learned.")).to_be_focused()
    assert client.agent("router").events().events[-1].correct_action == "access"

    client.agent("router").decide({MARKUP: "x" * 300})
    page.get_by_role("link", name="Memory").click()
    expect(page.locator("tbody tr").first).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_an_abstained_decision_shows_its_confidence(browser, models, tmp_path, monkeypatch):
    install_softmax_learner(tmp_path, monkeypatch)
    with (
        Mossy(tmp_path, **models) as server,
        mossy.connect(server.url) as client,
        browser.new_page(base_url=server.url) as page,
    ):
        client.agent("a", ["x", "y"], learner="softmax", min_confidence=0.6, fallback_action="human")
        page.goto("/#decide")
        page.get_by_label("Text", exact=True).fill("Hello")
        press_button(page, "Decide on the text")
        expect(page.get_by_text("The agent abstained")).to_contain_text("50.0%")
        page.get_by_label("If wrong").select_option("y")
        press_button(page, "Wrong")
        expect(page.get_by_text("Learned.")).to_be_focused()
        press_button(page, "Decide on the text")
        expect(page.get_by_text("Confidence that this action is the best")).to_contain_text("73.1%")


def test_a_dropped_image_is_sent_to_an_agent_and_to_a_looker(page, client, drawings):
    def drop_file(file):
        script = """file => {
            const dropped = new DataTransfer();
            dropped.items.add(new File([Uint8Array.from(atob(file), (c) => c.charCodeAt(0))], "mine.png"));
            return dropped;
        }"""
        page.dispatch_event(".drop", "drop", {"dataTransfer": page.evaluate_handle(script, b64encode(file).decode())})

    sorter = client.agent("sorter", ["round", "striped"])
    open_page(page, "decide")
    page.get_by_label("Agent").first.select_option("sorter")
    drop_file(b"not an image")
    expect(page.get_by_role("alert")).to_contain_text("mine.png: This is not")
    drop_file(create_png())
    press_button(page, "Right")
    expect(page.get_by_text("Learned.")).to_be_visible()
    assert sorter.info().experiences == 1

    client.image_world("drawings", drawings)
    client.looker("policy", classes=2)
    page.get_by_role("link", name="Gate").click()
    expect(page.get_by_label("Looker")).to_have_value("policy")
    drop_file(create_png())
    expect(page.get_by_text("With zero bias")).to_be_visible()
    page.get_by_role("slider").press("End")
    top_class = client.look("policy", "drawings", create_png())[-1].classes[0]
    expect(page.locator(".bars .value").first).to_have_text(f"{top_class.probability:.1%}")
    expect(page.locator(".heat-map i")).to_have_count(128)


def test_a_controllers_outliers_and_discovery_appear_as_it_learns(page, client, local):
    trained, indicator = create_controller(local, PLANTS["pool"]), create_indicator(75, (60, 75))
    run_control_loop(
        trained, PLANTS["pool"], generate_daily_load(75), 1 + indicator / 2, {MARKUP: indicator}, decoy_count=2
    )
    create_controller(client, PLANTS["pool"])
    open_page(page, "controllers")
    expect(page.get_by_text("no outcome yet")).to_be_visible()
    client.restore_controller("c", trained.export(), replace=True)
    expect(page.locator("li")).to_contain_text(f"At tick 60, '{MARKUP}' went from 0 to 1")
    expect(page.locator("circle")).to_have_count(sum(tick.outlier for tick in trained.ticks()))
    expect(page.locator("tbody .badge")).to_have_count(2)


def test_each_page_shows_the_error_of_a_damaged_resource_and_lists_the_others(browser, weights, tmp_path):
    with (server := Mossy(tmp_path, weights=weights)), mossy.connect(server.url) as client:
        client.agent("intact", ["Hide"])
        client.agent("broken", ["Hide"])
        client.controller("broken", intent={"at_most": 1}, action={"min": 1, "max": 9})
        client.looker("broken", classes=2)
        client._services.worlds.put("broken", client._services.worlds.get_spec("garden"))
    for path in tmp_path.glob("data/**/*.sqlite3"):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("DELETE FROM snapshots WHERE key LIKE '%/broken'")

    with server, mossy.connect(server.url) as client, browser.new_page(base_url=server.url) as page:
        agents, worlds = client.agents(), client.worlds()
        for name, resources, label, readable in [
            ("learn", worlds, "World", ["garden"]),
            ("encounter", agents + worlds, "Agent", ["intact"]),
            ("decide", agents, "Agent", ["intact"]),
            ("memory", agents, "Agent", ["intact"]),
            ("gate", client.lookers(), "Looker", ["(a random gate)"]),
            ("controllers", client.controllers(), "Controller", []),
        ]:
            errors = [resource.error.replace("`", "") for resource in resources if resource.name == "broken"]
            page.goto(f"/#{name}")
            expect(page.locator("main .error")).to_contain_text(errors)
            expect(page.locator("h1")).to_be_visible()
            expect(page.locator("label", has_text=label).locator("option")).to_have_text(readable)


def test_an_installed_plugin_is_in_the_list_of_learners_and_trains(browser, tmp_path, monkeypatch):
    uv, site_directory = Path(sys.executable).with_name("uv"), tmp_path / "site"
    options = ["--python", sys.executable, "--no-deps", "--target", site_directory]
    subprocess.run([uv, "pip", "install", *options, ROOT / "examples" / "squarecb_plugin"], check=True)
    (metadata := site_directory / "broken-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[mossy.learners]\nbroken = missing_module:SPEC\n")
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)

    with (
        Mossy(tmp_path) as server,
        mossy.connect(server.url) as client,
        browser.new_page(base_url=server.url) as page,
    ):
        page.goto("/#learn")
        page.get_by_text("Another world, learner or agent").click()
        learner_select = page.get_by_label("Learner")
        expect(learner_select.locator("option")).to_have_text(["default", "linucb", "paper", "dense", "squarecb"])
        expect(page.locator("details .error")).to_contain_text("missing_module")
        learner_select.select_option("squarecb")
        expect(page.locator("details .caption")).to_contain_text("SquareCB")
        page.get_by_label("Transitions").fill("192")
        press_button(page, "Start a run")
        expect(page.get_by_text("finished after 192")).to_be_visible()
        assert client.agent("mouse").info().learner == "squarecb"
