# List every node at its PGCAST_METRICS_ADDR.
global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: pgcast
    static_configs:
      - targets: ["127.0.0.1:9464"]
