catalog: "{catalog.silver}"
schema: marketing
name: page_views
comment: Each view of a product page, once.
owner: marketing
primary_key: [event_id]
columns:
  - {name: event_id, type: STRING, nullable: false}
  - {name: visitor_id, type: STRING}
  - {name: sku, type: STRING}
  - {name: viewed_at, type: TIMESTAMP, nullable: false}
