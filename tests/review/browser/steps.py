"""What a person does in the gallery, and what they see."""


def keys_shown(page):
    page.wait_for_selector("#rows[aria-busy=false]", state="attached")
    return page.locator("#rows .key").all_inner_texts()


def visit(page, address):
    page.goto(address)
    return keys_shown(page)


def card(page, key):
    return page.get_by_role("article", name=key, exact=True)


def press(page, key, *keys):
    card(page, key).focus()
    for one in keys:
        page.keyboard.press(one)


def write(page, key, text, shortcut="e"):
    press(page, key, shortcut, "ControlOrMeta+a")
    page.keyboard.insert_text(text)


def save(page, key, text, shortcut="e"):
    write(page, key, text, shortcut)
    page.keyboard.press("Enter")
    card(page, key).locator(".editor").wait_for(state="detached")


def drafts(page, within="#rows"):
    return page.locator(f"{within} textarea").evaluate_all("all => all.map(one => one.value)")


def told(page, text):
    page.locator("#toast").get_by_text(text).wait_for()
