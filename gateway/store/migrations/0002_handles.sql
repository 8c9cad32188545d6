-- What a link needs to rejoin the task's acknowledged attempt. Only that link reads it.
ALTER TABLE tasks ADD COLUMN handle BLOB;
