"""Prepared inputs become descriptors: stacks of packed matrix logs, or plain vectors."""
