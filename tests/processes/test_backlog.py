"""The keeper's buffer, against a plain list of lines."""

from hypothesis import given
from hypothesis import strategies as st

from gateway.processes.backlog import Backlog

LINES = st.lists(
    st.sampled_from([0, 1, 50, 2047, 2048, 32_767, 70_000]).map(lambda size: b"x" * size + b"\n"), max_size=12
)


def filled(lines, piece):
    backlog, data = Backlog(), b"".join(lines) + b"unfinished"
    for at in range(0, len(data), piece):
        assert backlog.add(data[at : at + piece], 70_000)
    return backlog


def unsent(backlog):
    return b"".join(iter(lambda: backlog.next_batch(5000), b""))


@given(LINES, st.integers(100, 20_000), st.lists(st.integers(0, 14), max_size=3))
def test_it_forgets_whole_lines_up_to_a_number(lines, piece, numbers):
    backlog = filled(lines, piece)
    for number in numbers:
        backlog.forget(number)
    gone = min(max(numbers, default=0), len(lines))
    assert (backlog.forgotten, unsent(backlog)) == (gone, b"".join(lines[gone:]))


@given(LINES, st.integers(1, 200_000), st.integers(0, 14), st.integers(0, 200_000))
def test_it_shrinks_by_as_few_committed_and_sent_lines_as_will_do(lines, bound, committed, most):
    backlog = filled(lines, 5000)
    sent = len(backlog.next_batch(most))
    backlog.shrink(bound, committed, only_sent=True)
    gone = 0
    while gone < committed and len(b"".join(lines[gone:])) >= bound and len(b"".join(lines[: gone + 1])) <= sent:
        gone += 1
    assert (backlog.forgotten, unsent(backlog)) == (gone, b"".join(lines)[sent:])
