"""Trying a project as a new session would, without changing it."""

import os
import re
from pathlib import Path

from gateway.config.schema import Project
from gateway.model.codes import Refusal
from gateway.model.findings import Finding
from gateway.model.workspaces import WorkspaceRecord
from gateway.workspaces.git import Git
from gateway.workspaces.worktree import Worktree, git_dir_of

_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


def try_project(project: Project, git: Git) -> Finding:
    subject, step, fix = f"projects.{project.name}", "git", "install git 2.38 or later, on the gateway's PATH"
    try:
        version = git("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
            return Finding(subject, step, "failed", f"{version} is too old", fix)
        step, fix = "repository", "give the repository to the gateway's user, or add it to git's safe.directory"
        git_dir = git_dir_of(git, project)
        commit = Worktree(git, WorkspaceRecord(path="", git_dir=git_dir, base=project.base)).base_commit()
    except Refusal as refusal:
        return Finding.failure(subject, step, refusal.detail, fix)
    for folder in (Path(git_dir, name) for name in ("", "objects", "refs/heads")):
        if folder.is_dir() and not os.access(folder, os.W_OK):
            return Finding(subject, step, "failed", f"{folder} cannot be written", "give it to the gateway's user")
    return Finding(subject, step, "ok", f"{project.base} is at {commit[:12]}")
