WITH sold AS (
    SELECT ordered_on AS sold_on, sku, 'web_shop' AS origin, quantity, amount
    FROM silver_orders
    WHERE is_sale(status, is_deleted)
    UNION ALL
    SELECT sold_on, sku, 'by_hand' AS origin, quantity, amount
    FROM silver_market_sales
)
SELECT s.sold_on, s.sku, p.name AS product, s.origin, sum(s.quantity) AS units, sum(s.amount) AS revenue
FROM sold AS s
LEFT JOIN silver_products AS p ON p.sku = s.sku
GROUP BY s.sold_on, s.sku, p.name, s.origin
