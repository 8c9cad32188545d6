"""Starting and ending the programs that the gateway runs."""
