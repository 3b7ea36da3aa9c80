# Tells the daemon and the webserver where the code location listens.
load_from:
  - grpc_server:
      location_name: lake
      host: 127.0.0.1
      port: {env: CODE_LOCATION_PORT}
