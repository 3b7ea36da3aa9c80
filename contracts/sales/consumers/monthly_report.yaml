data_contract:
  description: The report that goes to the accountant.
  owner: sales
  inputs:
    - entity: gold_daily_revenue
      columns: [sold_on, origin, revenue]
