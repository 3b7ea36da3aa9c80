name: page_views
description: Each file is loaded once. An event that does not fit the contract goes to quarantine.
ingest_type: streaming
on_invalid: quarantine
source: {format: json, path: "{path.landing}/page_views"}
destination_contract: ../../tables/bronze/page_views_raw.yaml
