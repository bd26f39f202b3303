"""The steps that `staging` uses to copy or restore a whole index, and their scratch files."""
