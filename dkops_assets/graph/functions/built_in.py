"""The names of Spark's and Databricks' own functions, for a check that must not start Spark.

sqlglot's list cannot serve: it lacks many of Spark's, and has those of other databases.
`tests/graph/test_functions_in_spark.py` compares ours with Spark's `SHOW FUNCTIONS`.
"""

import re


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The functions that make one value of many rows.
AGGREGATES = _split_names("""
    any any_value approx_count_distinct approx_percentile approx_top_k approx_top_k_accumulate
    approx_top_k_combine array_agg avg bit_and bit_or bit_xor bitmap_and_agg bitmap_construct_agg
    bitmap_or_agg bool_and bool_or collect_list collect_set corr count count_if count_min_sketch
    covar_pop covar_samp every first first_value grouping grouping_id histogram_numeric
    hll_sketch_agg hll_union_agg kll_merge_agg_bigint kll_merge_agg_double kll_merge_agg_float
    kll_sketch_agg_bigint kll_sketch_agg_double kll_sketch_agg_float kurtosis last last_value
    listagg max max_by mean median min min_by mode percentile percentile_approx percentile_cont
    percentile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx
    regr_sxy regr_syy schema_of_variant_agg skewness some std stddev stddev_pop stddev_samp
    string_agg sum theta_intersection_agg theta_sketch_agg theta_union_agg try_avg try_sum
    tuple_intersection_agg_double tuple_intersection_agg_integer tuple_sketch_agg_double
    tuple_sketch_agg_integer tuple_union_agg_double tuple_union_agg_integer var_pop var_samp
    variance vector_avg vector_sum
""")
# The functions that can give another value each time that they are evaluated for one row.
RANDOM = _split_names("""
    java_method monotonically_increasing_id rand randn random randstr reflect shuffle try_reflect
    uniform uuid
""")
# The functions that need no brackets. A column of the same name would win over them.
BARE_FUNCTIONS = _split_names("""
    current_date current_path current_time current_timestamp current_user session_user
""")
_OTHERS = _split_names("""
    abs acos acosh add_months aes_decrypt aes_encrypt aggregate and approx_top_k_estimate array
    array_append array_compact array_contains array_distinct array_except array_insert
    array_intersect array_join array_max array_min array_position array_prepend array_remove
    array_repeat array_size array_sort array_union arrays_overlap arrays_zip ascii asin asinh
    assert_true atan atan2 atanh base64 between bigint bin binary bit_count bit_get bit_length
    bitmap_bit_position bitmap_bucket_number bitmap_count boolean bround btrim cardinality case cast
    cbrt ceil ceiling char char_length character_length chr coalesce collate collation collations
    concat concat_ws contains conv convert_timezone cos cosh cot crc32 csc cume_dist curdate
    current_catalog current_database current_date current_path current_schema current_time
    current_timestamp current_timezone current_user date date_add date_diff date_format
    date_from_unix_date date_part date_sub date_trunc dateadd datediff datepart day dayname
    dayofmonth dayofweek dayofyear decimal decode degrees dense_rank div double e element_at elt
    encode endswith equal_null exists exp explode explode_outer expm1 extract factorial filter
    find_in_set flatten float floor forall format_number format_string from_avro from_csv from_json
    from_protobuf from_unixtime from_utc_timestamp from_xml get get_json_object getbit greatest hash
    hex hll_sketch_estimate hll_union hour hypot if ifnull ilike in initcap inline inline_outer
    input_file_block_length input_file_block_start input_file_name instr int is_valid_utf8
    is_valid_variant is_variant_null isnan isnotnull isnull json_array_length json_object_keys
    json_tuple kll_sketch_get_n_bigint kll_sketch_get_n_double kll_sketch_get_n_float
    kll_sketch_get_quantile_bigint kll_sketch_get_quantile_double kll_sketch_get_quantile_float
    kll_sketch_get_rank_bigint kll_sketch_get_rank_double kll_sketch_get_rank_float
    kll_sketch_merge_bigint kll_sketch_merge_double kll_sketch_merge_float
    kll_sketch_to_string_bigint kll_sketch_to_string_double kll_sketch_to_string_float lag last_day
    lcase lead least left len length levenshtein like ln localtimestamp locate log log10 log1p log2
    lower lpad ltrim luhn_check make_date make_dt_interval make_interval make_time make_timestamp
    make_timestamp_ltz make_timestamp_ntz make_valid_utf8 make_ym_interval map map_concat
    map_contains_key map_entries map_filter map_from_arrays map_from_entries map_keys map_values
    map_zip_with mask md5 measure minute mod month monthname months_between named_struct nanvl
    negative next_day not now nth_value ntile nullif nullifzero nvl nvl2 octet_length or overlay
    parse_json parse_url percent_rank pi pmod posexplode posexplode_outer position positive pow
    power printf python_worker_logs quarter quote radians raise_error range rank reduce regexp
    regexp_count regexp_extract regexp_extract_all regexp_instr regexp_like regexp_replace
    regexp_substr repeat replace reverse right rint rlike round row_number rpad rtrim schema_of_avro
    schema_of_csv schema_of_json schema_of_variant schema_of_xml sec second sentences sequence
    session_user session_window sha sha1 sha2 shiftleft shiftright shiftrightunsigned sign signum
    sin sinh size slice smallint sort_array soundex space spark_partition_id split split_part
    sql_keywords sqrt st_asbinary st_geogfromwkb st_geomfromwkb st_setsrid st_srid stack startswith
    str_to_map string struct substr substring substring_index tan tanh theta_difference
    theta_intersection theta_sketch_estimate theta_union time time_bucket time_diff time_from_micros
    time_from_millis time_from_seconds time_to_micros time_to_millis time_to_seconds time_trunc
    timestamp timestamp_micros timestamp_millis timestamp_seconds tinyint to_avro to_binary to_char
    to_csv to_date to_json to_number to_protobuf to_time to_timestamp to_timestamp_ltz
    to_timestamp_ntz to_unix_timestamp to_utc_timestamp to_varchar to_variant_object to_xml
    transform transform_keys transform_values translate trim trunc try_add try_aes_decrypt
    try_divide try_element_at try_make_interval try_make_timestamp try_make_timestamp_ltz
    try_make_timestamp_ntz try_mod try_multiply try_parse_json try_parse_url try_subtract
    try_to_binary try_to_date try_to_number try_to_time try_to_timestamp try_url_decode
    try_validate_utf8 try_variant_get tuple_difference_double tuple_difference_integer
    tuple_difference_theta_double tuple_difference_theta_integer tuple_intersection_double
    tuple_intersection_integer tuple_intersection_theta_double tuple_intersection_theta_integer
    tuple_sketch_estimate_double tuple_sketch_estimate_integer tuple_sketch_summary_double
    tuple_sketch_summary_integer tuple_sketch_theta_double tuple_sketch_theta_integer
    tuple_union_double tuple_union_integer tuple_union_theta_double tuple_union_theta_integer typeof
    ucase unbase64 unhex unix_date unix_micros unix_millis unix_seconds unix_timestamp upper
    url_decode url_encode user validate_utf8 variant_explode variant_explode_outer variant_get
    vector_cosine_similarity vector_inner_product vector_l2_distance vector_norm vector_normalize
    version weekday weekofyear when width_bucket window window_time xpath xpath_boolean xpath_double
    xpath_float xpath_int xpath_long xpath_number xpath_short xpath_string xxhash64 year zeroifnull
    zip_with
""")
SPARK_FUNCTIONS = AGGREGATES | RANDOM | _OTHERS

# What Spark's grammar knows without listing it, and what Databricks adds.
_UNLISTED = _split_names("""
    charindex cloud_files cloud_files_state cube current_metastore current_recipient current_version
    event_log getdate http_request identifier iff is_account_group_member is_member isnullable
    list_secrets remote_query rollup schema_of_json_agg secret table_changes table_changes_by_path
    timediff timestampadd timestampdiff to_geography to_geometry try_cast try_secret
    try_to_geography try_to_geometry try_zstd_decompress vector_search zstd_compress zstd_decompress
""")
_DATABRICKS_FAMILIES = re.compile(r"(ai|h3|st|read)_\w+")


def is_built_in(name: str) -> bool:
    """Tell whether Spark or Databricks has a function of this lower-case name."""
    return name in SPARK_FUNCTIONS or name in _UNLISTED


def may_be_built_in(name: str) -> bool:
    """Tell whether a name is built in, or in a family to which Databricks keeps adding."""
    return is_built_in(name) or bool(_DATABRICKS_FAMILIES.fullmatch(name))
