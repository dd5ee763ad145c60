#!/usr/bin/env bash
# What the JavaScript examples import.
set -euo pipefail
npm install --prefix examples --silent --no-audit --no-fund --no-package-lock
