"""Built-in functions that compute a result from their arguments, the clock, chance or the version alone.

None reads a table, a file or a setting, runs SQL, sleeps, takes a lock or changes anything. Each database has its own
list, since a name that is built into one may be a user's function in another.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KEYWORDS = _names("""
    select distinct all from join lateral on using where by having limit offset union intersect except as materialized
    and or not in exists any some between like ilike is escape case when then else over filter group values row array
    set returning conflict cast rollup cube sets zone to for interval first next div mod xor regexp glob
    of system bernoulli repeatable
""")
"""Words that are syntax, and no function's name, when they come before a `(`."""

_COMMON = _names("""
    avg count max min sum
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    abs acos asin atan atan2 ceil ceiling cos degrees exp floor ln log log10 mod pi pow power radians round sign sin
    sqrt tan
    coalesce concat concat_ws date format length lower ltrim nullif octet_length replace rtrim substr substring time
    trim upper json_array json_object
""")

POSTGRES_TABLE_FUNCTIONS = _names("""
    generate_series generate_subscripts unnest regexp_matches regexp_split_to_table string_to_table
    json_array_elements json_array_elements_text json_each json_each_text json_object_keys json_to_record
    json_to_recordset jsonb_array_elements jsonb_array_elements_text jsonb_each jsonb_each_text jsonb_object_keys
    jsonb_path_query jsonb_to_record jsonb_to_recordset
    phraseto_tsquery plainto_tsquery to_tsquery websearch_to_tsquery
""")

POSTGRES_FUNCTIONS = (_COMMON | POSTGRES_TABLE_FUNCTIONS) | _names("""
    any_value array_agg bit_and bit_or bit_xor bool_and bool_or corr covar_pop covar_samp every grouping json_agg
    json_object_agg jsonb_agg jsonb_object_agg mode percentile_cont percentile_disc regr_avgx regr_avgy regr_count
    regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy stddev stddev_pop stddev_samp string_agg var_pop
    var_samp variance
    acosh asinh atanh cbrt cosh cot div gcd greatest lcm least random scale sinh tanh trim_scale trunc width_bucket
    all array row some num_nonnulls num_nulls gen_random_uuid pg_size_pretty pg_typeof version
    ascii bit_length btrim char_length character_length chr convert_from convert_to decode encode initcap left lpad md5
    normalize overlay position quote_ident quote_literal quote_nullable regexp_count regexp_instr regexp_like
    regexp_match regexp_replace regexp_split_to_array regexp_substr repeat reverse right rpad sha224 sha256 sha384
    sha512 split_part starts_with string_to_array strpos to_hex translate
    age clock_timestamp current_time current_timestamp date_bin date_part date_trunc extract isfinite justify_days
    justify_hours justify_interval localtime localtimestamp make_date make_interval make_time make_timestamp
    make_timestamptz now overlaps statement_timestamp timezone to_char to_date to_number to_timestamp
    transaction_timestamp
    array_append array_cat array_dims array_fill array_length array_lower array_ndims array_position array_positions
    array_prepend array_remove array_replace array_to_string array_upper cardinality trim_array
    daterange int4range int8range isempty lower_inc lower_inf numrange tsrange tstzrange upper_inc upper_inf
    array_to_json json_array_length json_build_array json_build_object json_extract_path json_extract_path_text
    json_strip_nulls json_typeof jsonb_array_length jsonb_build_array jsonb_build_object jsonb_exists
    jsonb_extract_path jsonb_extract_path_text jsonb_insert jsonb_object jsonb_path_exists jsonb_path_match
    jsonb_path_query_array jsonb_path_query_first jsonb_pretty jsonb_set jsonb_strip_nulls jsonb_typeof row_to_json
    to_json to_jsonb
    setweight to_tsvector ts_headline ts_rank ts_rank_cd
    abbrev family host masklen network
""")

SQLITE_TABLE_FUNCTIONS = _names("generate_series json_each json_tree")

SQLITE_FUNCTIONS = (_COMMON | SQLITE_TABLE_FUNCTIONS) | _names("""
    group_concat json_group_array json_group_object string_agg total
    acosh asinh atanh cosh log2 random sinh tanh trunc
    randomblob sqlite_version zeroblob
    char glob like hex ifnull iif instr likelihood likely printf quote typeof unhex unicode unlikely
    datetime julianday strftime timediff unixepoch
    json json_array_length json_extract json_insert json_patch json_pretty json_quote json_remove json_replace json_set
    json_type json_valid
""")

MYSQL_FUNCTIONS = _COMMON | _names("""
    any_value bit_and bit_or bit_xor group_concat grouping json_arrayagg json_objectagg std stddev stddev_pop
    stddev_samp var_pop var_samp variance
    conv cot crc32 greatest least log2 rand truncate convert if ifnull isnull uuid version all row some values
    against ascii bin bit_length char char_length character_length elt field find_in_set from_base64 hex instr lcase
    left locate lpad match md5 mid ord position quote regexp_instr regexp_like regexp_replace regexp_substr repeat
    reverse right rpad sha1 sha2 soundex space strcmp substring_index to_base64 ucase unhex
    adddate addtime convert_tz curdate current_date current_time current_timestamp curtime date_add date_format
    date_sub datediff day dayname dayofmonth dayofweek dayofyear extract from_days from_unixtime hour last_day makedate
    maketime microsecond minute month monthname now period_add period_diff quarter sec_to_time second str_to_date
    subdate subtime sysdate time_format time_to_sec timediff timestamp timestampadd timestampdiff to_days
    unix_timestamp utc_date utc_time utc_timestamp week weekday weekofyear year yearweek
    json_contains json_contains_path json_depth json_extract json_insert json_keys json_length json_merge_patch
    json_overlaps json_pretty json_quote json_remove json_replace json_search json_set json_type json_unquote json_valid
    json_value bin_to_uuid inet_aton inet_ntoa uuid_to_bin
""")

SIZED_TYPES = _names(
    "binary bit char character datetime dec decimal float numeric time timestamp timestamptz varchar varying"
)
"""The types that are written with a size, as in `numeric(10, 2)`."""

POSTGRES_TYPES = _names("""
    array bigint bit boolean bpchar char date daterange decimal double float inet int int4range int8range interval json
    jsonb money name numrange point smallint text time timestamp timestamptz timetz tsrange tstzrange uuid varbinary
    varchar xml cidr jsonpath macaddr tsquery tsvector
""")
"""Built-in types, by sqlglot's names for those that it knows."""

POSTGRES_FIELDS = _names("key value ordinality")
"""The columns of the table functions. No built-in function has one of these names."""
