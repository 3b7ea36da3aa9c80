from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def best_sellers(silver_page_views: DataFrame, gold_daily_revenue: DataFrame) -> DataFrame:
    sold = gold_daily_revenue.groupBy("sku", "product").agg(F.sum("units").alias("units"))
    seen = silver_page_views.groupBy("sku").agg(F.count_distinct("visitor_id").alias("visitors"))
    return sold.join(seen, "sku", "left").fillna(0, ["visitors"])
