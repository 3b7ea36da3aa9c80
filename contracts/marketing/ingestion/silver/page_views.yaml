name: page_views
description: Browsers send some events twice. The first one counts.
strategy: append_dedup
source_contract: ../../tables/bronze/page_views_raw.yaml
destination_contract: ../../tables/silver/page_views.yaml
merge_keys: [event_id]
