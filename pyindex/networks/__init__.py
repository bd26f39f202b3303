"""This package runs pretrained networks. An index stores their output, with a thumbnail."""
