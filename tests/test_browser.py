"""The pages, in headless Chromium. Any request, script error or breach of policy fails a test."""

import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright
from support import ROOT, make_rows

import protositex
from protositex import Document, read_documents
from protositex.explain.prototypes import Exemplar
from protositex.reports.explanations import explanations_page
from protositex.reports.run import write_run_report

MARKUP = "<b>under</b> 20 m² & dark </script><!-- {{ 7 * 7 }}"
SOUP = "the soup was so cold."
DOCUMENTS = read_documents(make_rows(45, 3))


@pytest.fixture(scope="module")
def stored():
    return protositex.load(ROOT / "tests" / "stored" / "format-1-default")


@pytest.fixture(scope="module")
def marked_up(stored):
    """The same model, with markup in every text that it carries."""
    labels = [f"<i>{label}</i>" for label in stored.labels]
    exemplars = [Exemplar("<u>id</u>", 0, 1, MARKUP)]
    return replace(
        stored,
        spec=replace(stored.spec, labels=labels),
        thresholds=dict.fromkeys(labels, 0.5),
        prototypes=[
            replace(
                one,
                label=f"<i>{one.label}</i>",
                name='"<s>name',
                summary="<em>summary",
                exemplars=exemplars,
            )
            for one in stored.prototypes
        ],
    )


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no `chromium` on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_context(offline=True, viewport={"width": 1200, "height": 900}).new_page()
        browser.close()


@pytest.fixture
def visit(tab, tmp_path):
    path, problems, requests = tmp_path / "page.html", [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "pageerror": lambda error: problems.append(str(error)),
        "console": lambda message: problems.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(html):
        path.write_text(html, encoding="utf-8")
        tab.goto(path.as_uri())
        return tab

    open_page.problems = problems
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert set(requests) == {path.as_uri()} and not problems


def ids_shown(page):
    return page.locator(".claims > .source").all_text_contents()


def test_a_clause_shows_its_score_prototype_and_exemplars_by_mouse_or_key(visit, stored):
    (record,) = records = stored.explain(f"{SOUP} we left early. the bed was so loud.")
    page = visit(explanations_page(records, stored.labels))
    reason = page.locator("#reason")

    def expect_reason(label):
        (entry,) = (one for one in record["evidence"] if one["label"] == label)
        cited = record["prototypes"][entry["clauses"][0]["prototype"]]
        expect(reason.locator("h3")).to_have_text(f"{label}score {record['scores'][label]:.2f}")
        expect(reason).to_contain_text(f"similar to {cited['name']}")
        exemplars = [f"{one['text']} {one['id']}" for one in cited["exemplars"]]
        expect(reason.locator("li")).to_have_text(exemplars)

    page.locator(".clause", has_text="bed").click()
    expect_reason("room")
    page.locator(".clause", has_text="soup").click()
    expect_reason("food")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect_reason("room")
    # Each mark spells out its label, so colour is never the only sign.
    tags = "all => all.map(tag => getComputedStyle(tag, '::after').content)"
    assert page.locator(".tag").evaluate_all(tags) == ['"food"', '"room"']


def test_the_summary_counts_and_the_filters_narrow(visit, stored):
    records = stored.explain(DOCUMENTS)
    gold = [record["labels"] for record in records]
    wrong, missed = (
        next(at for at, own in enumerate(gold) if ("food" in own) == has) for has in (True, False)
    )
    gold[wrong], gold[missed] = (), (*gold[missed], "food")
    page = visit(explanations_page(records, stored.labels, gold))
    food = [record for record in records if "food" in record["labels"]]

    page.click("#next")
    assert ids_shown(page) == [record["id"] for record in records[20:40]]
    row = page.locator(".summary li", has=page.locator('.chip[data-label="food"]'))
    expect(row.locator(".count b")).to_have_text(str(len(food)))
    row.locator(".chip").click()
    assert ids_shown(page) == [record["id"] for record in food][:20]

    ranked = sorted(food, key=lambda record: record["scores"]["food"])
    cut = (ranked[1]["scores"]["food"] + ranked[2]["scores"]["food"]) / 2
    page.fill("[name=highest]", str(cut))
    page.select_option("[name=order]", "lowest")
    assert ids_shown(page) == [record["id"] for record in ranked[:2]]

    theme = row.locator(".themes button").first
    prototype = theme.get_attribute("data-prototype")
    citing = [record["id"] for record in records if prototype in record["prototypes"]]
    expect(theme.locator("b")).to_have_text(str(len(citing)))
    theme.click()
    assert ids_shown(page) == citing and len(citing) < len(food)
    expect(page.locator("#reason")).to_contain_text(prototype)

    page.click("#clear")
    for show, rows in {
        "error": sorted([wrong, missed]),
        "wrong": [wrong],
        "missed": [missed],
    }.items():
        page.select_option("[name=show]", show)
        assert ids_shown(page) == [records[at]["id"] for at in rows]
    page.select_option("[name=show]", "unlabelled")
    assert ids_shown(page) == [record["id"] for record in records if not record["labels"]]


def test_markup_emoji_and_right_to_left_text_are_literal_and_marked_in_place(visit, marked_up):
    texts = [
        f"🙂🙂 we left 👨‍👩‍👧 early. {SOUP} we left early. {SOUP}",
        f"{MARKUP}.\r\n{SOUP}",
        f"وصلنا يوم الاثنين، {SOUP} שלום לכם.",
    ]
    documents = [Document("<hr>", text) for text in texts]
    records = marked_up.explain(documents)
    page = visit(explanations_page(records, marked_up.labels))
    expect(page.locator(".text").first.locator(".clause")).to_have_count(1)
    page.check("#sufficient input")
    assert page.locator(".text").all_text_contents() == texts
    places = """text => Array.from(text.querySelectorAll('.clause'), (clause) => {
        const before = new Range();
        before.setStart(text, 0);
        before.setEndBefore(clause);
        return [before.toString(), clause.textContent];
    })"""
    for record, shown in zip(records, page.locator(".text").all(), strict=True):
        text = record["text"]
        spans = {(c["start"], c["end"]) for one in record["evidence"] for c in one["clauses"]}
        assert shown.evaluate(places) == [[text[:a], text[a:b]] for a, b in sorted(spans)]
        assert SOUP in shown.locator(".clause").all_text_contents()
    expect(page.locator(".text").last).to_have_css("direction", "rtl")
    for literal in (MARKUP, "<i>food</i>", '"<s>name', "<em>summary", "<u>id</u>"):
        expect(page.locator("#reason")).to_contain_text(literal)
    expect(page.locator("i, u, s, em, hr")).to_have_count(0)
    page.locator(".themes button").first.click()
    assert ids_shown(page)


def test_versus_marks_the_closest_clause_and_says_how_far_it_fell_short(visit, stored):
    (record,) = records = stored.explain(f"{SOUP} the bed was so loud.", {"room": 1}, "room")
    page = visit(explanations_page(records, stored.labels))
    expect(page.locator(".closest")).to_have_text("the bed was so loud.")
    page.click(".closest")
    expect(page.locator("#reason")).to_contain_text(f"{record['versus']['shortfall']:.2f} short")
    expect(page.locator(".contrast h4")).to_have_text("food rather than room")
    expect(page.locator(".contrast dt")).to_contain_text([SOUP, "the bed was so loud."])


def test_a_label_s_button_puts_that_label_first_in_a_shared_clause(visit, stored):
    page = visit(explanations_page(stored.explain(SOUP, thresholds=0), stored.labels))
    for label in stored.labels:
        page.locator(".claims button", has_text=label).click()
        expect(page.locator("#reason h3").first).to_contain_text(label)


def test_ten_thousand_documents_are_drawn_a_page_at_a_time(visit, stored):
    few = stored.explain(DOCUMENTS)
    records = [few[at % len(few)] | {"id": f"copy-{at}"} for at in range(10_000)]
    page = visit(explanations_page(records, stored.labels))
    expect(page.locator("#count")).to_have_text("10,000 of 10,000 documents, showing 1–20")
    assert page.locator("*").count() < 1_000
    page.fill("[name=words]", "copy-9999")
    assert ids_shown(page) == ["copy-9999"]


def test_a_notebook_shows_the_same_view(visit, marked_up):
    (record,) = marked_up.explain(f'"{MARKUP}". {SOUP}')
    view = visit(f"<meta charset=utf-8>{record._repr_html_()}").frame_locator("iframe")
    expect(view.locator(".text")).to_have_text(record["text"])
    view.locator(".clause", has_text="soup").click()
    expect(view.locator("#reason")).to_contain_text(MARKUP)
    expect(view.locator("#filters")).to_be_hidden()


def test_the_run_report_is_literal_and_its_gallery_filters(visit, marked_up, tmp_path):
    rows = [Document("<hr>", f"{MARKUP} {at}. {SOUP}", ("<i>room</i>",)) for at in range(20)]
    history = [{"step": 1, "warm_up/total": 1.0}]
    write_run_report(marked_up, rows, rows, history, tmp_path / "report.html")
    page = visit((tmp_path / "report.html").read_text())
    expect(page.locator("i, u, s, em, hr")).to_have_count(0)
    expect(page.locator(".card").first).to_contain_text(MARKUP)
    shown = page.locator(".card:not([hidden])")
    page.select_option("#flag", "stock phrase")
    expect(shown.first.locator("q")).to_have_text(SOUP[:-1])
    assert shown.count() < len(marked_up.prototypes)
    page.fill("#search", "nothing has this")
    expect(shown).to_have_count(0)
    page.locator(".findings a").first.click()
    expect(page.locator(".card:target")).to_be_in_viewport()


def test_the_policy_stops_any_script_but_the_page_s_own(visit, stored):
    html = explanations_page([], stored.labels)
    page = visit(html.replace("</body>", "<script>document.title = 'changed'</script></body>"))
    expect(page.locator("#count")).to_have_text("0 of 0 documents")
    assert page.title() != "changed" and "Content Security Policy" in visit.problems.pop()
