#!/usr/bin/env bash
# The camera tests' independent peers: an RTSP server, an ONVIF device, and `ip` to give that device its own network.
set -euo pipefail
tools="$PWD/.ci/tools"
mkdir -p "$tools/bin"

if [ ! -x "$tools/mediamtx/bin/mediamtx" ]; then
    micromamba create --yes --quiet --prefix "$tools/mediamtx" --channel conda-forge mediamtx
fi
ln -sf ../mediamtx/bin/mediamtx "$tools/bin/mediamtx"

# Without its dependencies, which would bring a second OpenCV.
if [ ! -d "$tools/ipycam/ipycam" ]; then
    .venv/bin/pip install --quiet --no-deps --target "$tools/ipycam" 'ipycam==1.3.*'
fi

if ! command -v ip >/dev/null; then
    apt-get update --quiet
    apt-get install --yes --quiet --no-install-recommends iproute2
fi
