import segno

from tests.support.gateway import run_command

_LIGHT_HALVES = {"█": (0, 0), "▀": (0, 1), "▄": (1, 0), " ": (1, 1)}


async def test_the_drawing_is_the_printed_link_and_stays_out_of_a_pipe(relay, tmp_path):
    status, out, said = await run_command("console", "--qr", "--url", relay.url, "--token", "bob-token", home=tmp_path)
    [link], (_, *drawing, warning) = out.splitlines(), said.splitlines()
    dark = [tuple(_LIGHT_HALVES[mark][half] for mark in line) for line in drawing for half in (0, 1)]
    assert (status, dark[:-1]) == (0, list(segno.make_qr(link, error="L").matrix_iter(border=4)))
    assert "a phone cannot reach this address" in warning
