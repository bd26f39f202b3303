"""Motion capture files, as joint positions with the root's heading and ground position removed."""
