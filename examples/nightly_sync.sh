#!/usr/bin/env bash
# Keep an index in step with its corpus, and test it. For cron:
#   0 3 * * *  PYINDEX_DATABASE=/srv/faces.db nightly_sync.sh /srv/faces
# It fails, with nothing removed, if the corpus is missing or has lost most of its files.
set -euo pipefail

pyindex sync - "${1:?usage: nightly_sync.sh CORPUS}" --skip-bad </dev/null
if pyindex info --json | grep -q '"refit_due": true'; then
  pyindex refit
fi
pyindex check
