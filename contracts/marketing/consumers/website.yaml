data_contract:
  description: Orders the products on the shop's front page.
  owner: marketing
  inputs:
    - entity: gold_best_sellers
      columns: [sku, product, {name: units, type: LONG}, visitors]
  exports:
    - from: gold_best_sellers
      format: json
      path: "{path.site}/best_sellers.json"
