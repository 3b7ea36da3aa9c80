catalog: "{catalog.bronze}"
schema: marketing
name: page_views_raw
comment: Views of product pages, as the website sent them.
owner: marketing
columns:
  - {name: event_id, type: STRING, nullable: false}
  - {name: visitor_id, type: STRING}
  - {name: sku, type: STRING}
  - {name: viewed_at, type: TIMESTAMP, nullable: false}
