# Goes in the HTTP connection manager of the egress listener.
access_log:
  - name: envoy.access_loggers.file
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
      path: /var/log/envoy/haltline.log
      log_format:
        json_format:
          start_time: "%START_TIME%"
          downstream_direct_remote_address: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%"
          method: "%REQ(:METHOD)%"
          scheme: "%REQ(:SCHEME)%"
          authority: "%REQ(:AUTHORITY)%"
          path: "%REQ(:PATH)%"
          response_code: "%RESPONSE_CODE%"
          response_flags: "%RESPONSE_FLAGS%"
          upstream_host: "%UPSTREAM_HOST%"
          bytes_received: "%BYTES_RECEIVED%"
          bytes_sent: "%BYTES_SENT%"
