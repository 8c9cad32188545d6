"""Looking for a rebase before a merge."""

import os

from gateway.workspaces.merging import refs_being_rebased


def test_a_worktree_that_goes_during_the_search_is_passed_over(tmp_path, monkeypatch):
    (going := tmp_path / "worktrees/going").mkdir(parents=True)
    (rebase := tmp_path / "worktrees/staying/rebase-merge").mkdir(parents=True)
    (rebase / "head-name").write_text("refs/heads/main\n")

    def scandir(path, real=os.scandir):
        if str(path) == str(going):
            going.rmdir()
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert (refs_being_rebased(tmp_path), going.exists()) == (["refs/heads/main"], False)
