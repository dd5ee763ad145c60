#!/usr/bin/env bash
# What the service's tests drive: a broker, systemd's unit checker, a steppable wall clock, and curl.
set -euo pipefail
packages=(mosquitto systemd libfaketime curl)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    apt-get update --quiet
    apt-get install --yes --quiet --no-install-recommends "${packages[@]}"
fi
