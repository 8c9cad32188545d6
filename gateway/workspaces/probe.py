"""Trying a project as a new session would, without changing it."""

import os
import re
from pathlib import Path

from gateway.config.schema import Project
from gateway.model.codes import Refusal
from gateway.model.findings import Finding
from gateway.workspaces.git import Git
from gateway.workspaces.repository import Repository

_OLDEST_GIT = (2, 38)  # for `merge-tree --write-tree`


def try_project(project: Project, git: Git) -> Finding:
    subject, step, fix = f"projects.{project.name}", "git", "install git 2.38 or later, on the gateway's PATH"
    try:
        version = git("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
            return Finding(subject, step, "failed", f"{version} is too old", fix)
        step, fix = "repository", "give the repository to the gateway's user, or add it to git's safe.directory"
        commit = (home := Repository(git, project)).base_commit()
    except Refusal as refusal:
        return Finding.failure(subject, step, refusal.detail, fix)
    for folder in (Path(home.git_dir, name) for name in ("", "objects", "refs/heads")):
        if folder.is_dir() and not os.access(folder, os.W_OK):
            return Finding(subject, step, "failed", f"{folder} cannot be written", "give it to the gateway's user")
    return Finding(subject, step, "ok", f"{home.base or 'HEAD'} is at {commit[:12]}")
