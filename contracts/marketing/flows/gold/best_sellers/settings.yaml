data_contract:
  description: Products by units sold, with the number of people who looked at each.
  owner: marketing
  inputs:
    - entity: silver_page_views
      columns: [visitor_id, sku]
    - entity: gold_daily_revenue
      domain: sales
      columns: [sku, product, units]
  outputs:
    - entity: gold_best_sellers
      tier: gold
      python: build.py:best_sellers
      primary_key: [sku]
      columns:
        - {name: sku, type: STRING, nullable: false}
        - {name: product, type: STRING}
        - {name: units, type: LONG}
        - {name: visitors, type: LONG, nullable: false}
