data_contract:
  description: Revenue by day and product, from the web shop and the market stall.
  owner: sales
  inputs:
    - entity: silver_orders
      slice: {sold_on: ordered_on}
    - entity: silver_market_sales
      slice: {sold_on: sold_on}
    - entity: silver_products
  outputs:
    - entity: gold_daily_revenue
      tier: gold
      sql: daily_revenue.sql
      mode: slices  # only the days on which a sale came, changed or went are built again
      slice_by: [sold_on]
      primary_key: [sold_on, sku, origin]
      columns:
        - {name: sold_on, type: DATE, nullable: false}
        - {name: sku, type: STRING, nullable: false}
        - {name: product, type: STRING}
        - {name: origin, type: STRING, nullable: false, comment: "web_shop, or by_hand for rows that were typed in."}
        - {name: units, type: LONG}
        - {name: revenue, type: "DECIMAL(14,2)", comment: "In euros, without returns."}
