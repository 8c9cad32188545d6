"""What axe-core finds in a page, and what does not fit its width."""

from tests.support.browser import AXE, DESKTOP, PHONE, require

_SERIOUS_FINDINGS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))"""
_TOO_WIDE = """[...document.querySelectorAll("html, main, .scroller, dialog")]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => `too wide: ${box.tagName}`)"""


async def flaws_of(page):
    """As it is now, on a phone in the dark and on a desktop in the light. It is left at the second."""
    require(AXE.exists(), "axe-core is not installed; run .ci/install-browser")
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(AXE.read_text())
    found = []
    for size, scheme in [(PHONE, "dark"), (DESKTOP, "light")]:
        await page.set_viewport_size(size["viewport"])
        await page.emulate_media(color_scheme=scheme)
        found += [f"{scheme}: {one}" for one in await page.evaluate(_SERIOUS_FINDINGS) + await page.evaluate(_TOO_WIDE)]
    return found
