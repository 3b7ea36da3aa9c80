# A small shop that sells coffee and tea: online, and at a Saturday market stall.
domains: [sales, marketing]
policy: governance.yaml
timezone: UTC
vars:
  unsold_statuses: [returned]  # read by sales/functions/is_sale.sql
default_env: local
environments:
  local:
    paths: {landing: landing, lake: .lake, site: .lake/site}
  # The recipes in deploy/ use these two.
  prod:
    paths: {landing: "${LANDING_URL}", lake: "${LAKE_URL}", site: "${LAKE_URL}/site"}
  databricks:
    runtime: databricks
    catalogs: {bronze: shop_bronze, silver: shop_silver, gold: shop_gold}
    paths:
      landing: /Volumes/shop_bronze/files/landing
      checkpoint: /Volumes/shop_bronze/files/dkops/checkpoints
      ops: /Volumes/shop_bronze/files/dkops/ops
      site: /Volumes/shop_gold/files/site
