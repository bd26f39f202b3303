"""The write path: read a source, plan the write, and carry it out. Also building and editing."""
