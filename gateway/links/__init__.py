"""Links to delegates: LDP sessions, A2A tasks and ACP processes behind one interface."""
