global:
  scrape_interval: 10s

scrape_configs:
  # The name has an address for each container, so this follows --scale.
  - job_name: clfleet
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
        refresh_interval: 10s
