-- What was used in each step of time is read from `usage`, which knows the delegate of each attempt.
ALTER TABLE activity DROP COLUMN tokens;
ALTER TABLE activity DROP COLUMN cost_usd;
