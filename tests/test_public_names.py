"""The public names are a promise. None goes or comes unnoticed, and the manual has those that people look up."""

import re

from tests.support.public_names import RECORD, ROOT, current
from tests.support.released_store import RELEASE

RECORDED = RECORD.read_text().splitlines()
TO_RECORD = "python -m tests.support.public_names"


async def test_no_public_name_has_gone_and_each_is_recorded(tmp_path):
    names = await current(tmp_path)
    assert not (gone := sorted(set(RECORDED) - names)), f"these were public, and users may depend on them: {gone}"
    assert not (new := sorted(names - set(RECORDED))), f"if these are to be public, run `{TO_RECORD}`: {new}"


def test_recording_again_has_dropped_no_name_of_the_last_release(release):
    assert set((RELEASE / "source/tests/public_names.txt").read_text().splitlines()) - set(RECORDED) == set()


def test_the_manual_has_each_route_code_event_metric_key_and_command():
    def page(name):
        return (ROOT / f"docs/{name}.md").read_text()

    # What a line of the record looks like, and where its name must stand in backquotes.
    places = {
        r"route (\w+ /(?!ldp|\.well-known)\S+)": page("api"),
        r"error (\w+)": page("api"),
        r"(?:event|warning) (\w+)": page("conversations"),
        r"metric ldp_gateway_(\w+)": page("operations"),
        r"config [\w.]+\.(\w+)": page("configuration"),
        r"command ldp-gateway (?:\w+ )?(\w[\w-]*)": page("cli"),
        r"mcp (\w+)": page("mcp"),
    }
    for pattern, text in places.items():
        names = {found[1] for line in RECORDED if (found := re.fullmatch(pattern, line))}
        quoted = "\n".join(re.findall(r"`([^`\n]+)`", text))
        assert names, pattern
        assert [name for name in sorted(names) if not re.search(rf"\b{re.escape(name)}(?![\w/])", quoted)] == []
