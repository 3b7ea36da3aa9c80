from tests.support import jsonl


def test_a_filter_drops_a_delete_only_if_it_is_false(shop):
    shop.bronze("e", "id LONG; op_type STRING; country STRING; at LONG")
    keys = {"watermark_col": "at", "filter": "country = 'PE'"}
    shop.silver("now", "bronze_e", "id LONG", "cdc_merge", **keys)
    mapped = {"cdc": {"op_col": "op"}, "select": {"op": "coalesce(op_type, raise_error('no operation'))"}}
    shop.silver("history", "bronze_e", "id LONG", "scd2", **keys, **mapped)
    inserts = [{"id": id, "op_type": "I", "country": "PE", "at": 1} for id in (1, 2, 3)]
    deletes = [{"id": 1, "op_type": "d", "at": 2}, {"id": 2, "op_type": "D", "country": "CL", "at": 2}]
    no_deletes = [{"id": 4, "op_type": "I", "at": 2}, {"id": 3, "at": 2}]
    shop.land("e/1.json", jsonl(*inserts, *deletes, *no_deletes))
    outcomes = shop.run()
    assert shop.rows("silver_now", "id") == [(2,), (3,)]
    assert shop.rows("silver_history", "id _valid_to") == [(1, 2), (2, None), (3, None)]
    assert outcomes["silver_now"].rows_filtered == outcomes["silver_history"].rows_filtered == 3
