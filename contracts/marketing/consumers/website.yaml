data_contract:
  description: Orders the products on the shop's front page.
  owner: marketing
  inputs:
    - entity: gold_best_sellers
      columns: [sku, product, units, visitors]
