"""The verbs that every door translates to, and what runs tasks."""
