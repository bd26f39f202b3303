"""These readers turn motion captures into joint positions, without heading or ground position."""
