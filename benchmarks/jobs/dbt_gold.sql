{{ config(materialized='table') }}

select region, status, count(*) as orders, sum(amount_cents)::bigint as amount_cents
from {{ ref('silver_FEED') }}
group by region, status
