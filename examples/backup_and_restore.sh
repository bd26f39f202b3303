#!/usr/bin/env bash
# Back up the index in PYINDEX_DATABASE, or restore it. Both work while it is in use.
#   backup_and_restore.sh backup FOLDER    writes and tests FOLDER/index-DATE.db
#   backup_and_restore.sh restore FILE     tests FILE, then replaces the index by it
set -euo pipefail

case "${1:-} $#" in
"backup 2")
  mkdir -p "$2"
  file="$2/index-$(date -u +%Y%m%dT%H%M%SZ).db"
  pyindex backup - "$file"
  pyindex check "$file" --no-repair
  ;;
"restore 2")
  pyindex check "$2" --no-repair
  pyindex copy "$2" - --overwrite
  ;;
*)
  echo "usage: $0 backup FOLDER | restore FILE" >&2
  exit 2
  ;;
esac
