# A complete rig with no hardware: a virtual ONVIF camera, a worker and the daemon. In a checkout:
#
#   docker compose --file configs/compose/compose.yaml up --build

name: activesearch

x-container: &container
  build: ../..
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    ACTIVESEARCH_CAMERA__PASSWORD: virtual

x-camera-network: &camera-network
  <<: *container
  # The virtual camera listens on loopback only.
  network_mode: service:camera
  volumes:
    - ./rig.toml:/etc/rig.toml:ro
    - keys:/keys:ro
    - state:/state

services:
  keys:
    <<: *container
    command: [activesearch, keys, daemon, worker, --keep, --folder, /keys]
    healthcheck: { disable: true }
    volumes: [keys:/keys]

  camera:
    <<: *container
    command: [activesearch-sim, camera, --port, "8899"]
    restart: unless-stopped
    healthcheck: { disable: true }
    ports: ["127.0.0.1:7780:7780"]  # the daemon's page

  worker:
    <<: *container
    command:
      [activesearch, worker, codes, --bind, "tcp://*:5601", --key, /keys/worker.key_secret, --allow, /keys/daemon.key]
    restart: unless-stopped
    healthcheck: { disable: true }
    volumes: ["keys:/keys:ro"]
    depends_on:
      keys: { condition: service_completed_successfully }

  calibrate:
    <<: *camera-network
    command: [activesearch, calibrate, /etc/rig.toml, --keep, --wait, "60"]
    healthcheck: { disable: true }
    depends_on:
      camera: { condition: service_started }

  daemon:
    <<: *camera-network
    command: [activesearch, run, /etc/rig.toml]
    restart: unless-stopped
    depends_on:
      keys: { condition: service_completed_successfully }
      calibrate: { condition: service_completed_successfully }

volumes:
  keys:
  state:
