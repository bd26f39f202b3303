"""Sources turn a folder or a manifest into a list of samples."""
