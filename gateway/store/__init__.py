"""Durable state. Each public function here that takes `sql` is one transaction, run through a `Database`."""
