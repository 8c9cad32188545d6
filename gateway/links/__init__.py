"""Links to delegates: LDP sessions and ACP processes behind one interface."""
