# A small shop that sells coffee and tea: online, and at a Saturday market stall.
domains: [sales, marketing]
policy: governance.yaml
timezone: UTC
environments:
  local:
    paths: {landing: landing, lake: .lake, site: .lake/site}
