# One image for the daemon, a worker and the virtual camera. It holds no torch and no model:
# mount a folder made by `activesearch models` at /models.

FROM python:3.14-slim AS base

FROM base AS build
RUN python3 -m venv /opt/activesearch
COPY . /src
RUN /opt/activesearch/bin/pip install --no-cache-dir /src

FROM base
# New volumes take their owner from these folders.
RUN useradd --uid 10001 --no-create-home --home-dir /state --shell /usr/sbin/nologin activesearch \
 && install --directory --owner activesearch --group activesearch --mode 700 /state /keys /models
COPY --from=build /opt/activesearch /opt/activesearch
ENV PATH=/opt/activesearch/bin:$PATH
ENV STATE_DIRECTORY=/state
ENV ACTIVESEARCH_MODELS=/models
USER 10001:10001
WORKDIR /state
EXPOSE 7700 7701 7780
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
 CMD ["python", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 7780, timeout=5); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
CMD ["activesearch", "run", "/opt/activesearch/share/activesearch/sim.toml"]
