"""Every accuracy figure in the docs, from one command: python -m benchmarks"""

import runpy

for module in ("accuracy", "decisions", "mixed", "peers", "papers", "networks", "clusters"):
    runpy.run_module(f"benchmarks.{module}", run_name="__main__")
