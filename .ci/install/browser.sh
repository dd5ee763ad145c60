#!/usr/bin/env bash
# The browser that the page's and the reports' tests drive.
set -euo pipefail
if ! command -v chromium >/dev/null; then
    apt-get update --quiet
    apt-get install --yes --quiet --no-install-recommends chromium
fi
