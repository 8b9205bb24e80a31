package server_test

// oracleType is a column type, with values and tests that tell a real value from a copy that went through JSON.
type oracleType struct {
	sql string
	// values are the text of values. Any column may also be NULL.
	values []string
	// tests are conditions for policies, where @ is the column.
	tests []string
	// filters pairs a subscriber's filter with the same condition in SQL.
	filters [][2]string
}

// The extensions are in a schema that is not on the node's search path. Schema closed is not even open to the subscribers.
const oracleSetup = `create schema ext; grant usage on schema ext to public;
	create extension citext schema ext; create extension hstore schema ext;
	create type mood as enum ('sad', 'fine', 'glad');
	create function mood_json(mood) returns json language sql immutable return json_build_object('mood', $1::text);
	create cast (mood as json) with function mood_json;
	create type pair as (label text, doc jsonb);
	create domain required as text not null default 'ann';
	create domain document as jsonb check (jsonb_typeof(value) in ('object', 'null'));
	create domain names as text[];
	create schema closed; create type closed.level as enum ('low', 'high');
	create function closed.is_me(text) returns bool language sql immutable return $1 = 'ann';
	create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
	-- What a client should be sent for a value.
	create function as_sent(value anyelement) returns jsonb language plpgsql as $$ begin
		return case when pg_typeof(value) = 'bytea'::regtype then to_jsonb(substr(value::text, 3)) else to_jsonb(value) end;
	exception when others then
		return to_jsonb(format('%s', value));
	end $$;
	create table marks (id int); grant select on marks to public; select realtime.enable_changes('marks');`

var oracleTypes = []oracleType{
	{"text", []string{"ann", "bob", "", "null", `a"\b`, "é😀"}, []string{"@ = realtime.subject()", "@ > 'b'", "closed.is_me(@)"},
		[][2]string{{"eq.ann", "= 'ann'"}, {`in.("null",bob)`, "in ('null', 'bob')"}, {"like.%b", "like '%b'"}}},
	{"text collate caseless", []string{"ANN", "ann", "Bob"}, []string{"@ = realtime.subject()"}, [][2]string{{"eq.ann", "= 'ann'"}}},
	{"char(5)", []string{"ann", "bob  "}, []string{"@ = 'ann'", "octet_length(@) = 5"}, [][2]string{{"eq.ann", "= 'ann'"}}},
	{"required", []string{"ann", "bob"}, []string{"@ = (select realtime.subject())"}, [][2]string{{"neq.ann", "<> 'ann'"}}},
	{"bigint", []string{"0", "9007199254740993", "9007199254740992"}, []string{"@ = 9007199254740993", "@ % 2 = 0"},
		[][2]string{{"eq.9007199254740993", "= 9007199254740993"}, {"not.in.(0,null)", "not in (0, null)"}}},
	{"numeric", []string{"1.50", "1.5", "NaN", "-Infinity", "1e30"}, []string{"scale(@) = 2", "@ > 2"}, [][2]string{{"eq.1.5", "= 1.5"}}},
	{"float8", []string{"0", "-0", "0.1", "0.30000000000000004", "NaN", "1e-300"}, []string{"@::text = '-0'", "@ > 0.3"}, [][2]string{{"gt.0.3", "> 0.3"}}},
	{"bool", []string{"t", "f"}, []string{"@", "@ is not true"}, [][2]string{{"is.true", "is true"}, {"eq.f", "= false"}}},
	{"bytea", []string{`\x`, `\x00ff`}, []string{"length(@) = 2"}, [][2]string{{`eq.\x00ff`, `= '\x00ff'`}}},
	{"timestamptz", []string{"2026-01-02 03:04:05.678901+09", "infinity", "0044-03-15 12:00:00+00 BC"}, []string{"@ < '2000-01-01'", "isfinite(@)"},
		[][2]string{{"gt.2026-01-01T18:04:05.6789Z", "> '2026-01-01T18:04:05.6789Z'"}}},
	{"date", []string{"2026-01-02", "-infinity", "0044-03-15 BC"}, []string{"@ > '0001-01-01'"}, [][2]string{{"eq.0044-03-15 BC", "= '0044-03-15 BC'"}}},
	{"interval", []string{"1 mon", "30 days", "-1 day +02:00"}, []string{"extract(month from @) = 1", "@ < '0'"}, nil},
	{"text[]", []string{"{ann,bob}", "[0:1]={ann,bob}", "[0:1]={bob,ann}", "{}", "{{ann},{bob}}", "{NULL}"},
		[]string{"@[1] = realtime.subject()", "realtime.subject() = any (@)", "array_lower(@, 1) = 0"}, [][2]string{{`eq."{ann,bob}"`, "= '{ann,bob}'"}}},
	{"names", []string{"{ann}", "[2:2]={ann}"}, []string{"@[1] = realtime.subject()"}, nil},
	{"jsonb", []string{"null", `"ann"`, `"null"`, `{"owner": "ann"}`, `{"owner": null}`, "1.10", "[]"},
		[]string{"@ is null", "@ ->> 'owner' = realtime.subject()", "jsonb_typeof(@) = 'string'", "@::text = '1.10'"},
		[][2]string{{"is.null", "is null"}, {"eq.null", "= 'null'"}}},
	{"jsonb[]", []string{`{"null"}`, "{NULL}", `{"[1]"}`}, []string{"@[1] is null", "array_ndims(@) = 1"}, nil},
	{"document", []string{"null", `{"owner": "bob"}`}, []string{"@ is null", "@ ->> 'owner' = realtime.subject()"}, nil},
	{"json", []string{"null", `{"a": 1,  "a": 2}`, `"\u0000"`, `"\ud83d"`, `"ann"`, "1e1000000"},
		[]string{"@ is null", "length(@::text) > 10", "@::text = '\"ann\"'"}, [][2]string{{"not.is.null", "is not null"}}},
	{"mood", []string{"sad", "fine", "glad"}, []string{"@ > 'sad'"}, [][2]string{{"eq.glad", "= 'glad'"}, {"lt.glad", "< 'glad'"}}},
	{"closed.level", []string{"low", "high"}, []string{"@ = 'high'"}, [][2]string{{"gt.low", "> 'low'"}}},
	{"pair", []string{"(ann,null)", "(ann,)", "(,)", `(bob,"""x""")`}, []string{"(@).doc is null", "(@).label = realtime.subject()", "@ is null"}, nil},
	{"int4range", []string{"[1,5)", "empty", "(,3]"}, []string{"@ @> 4", "lower_inf(@)"}, [][2]string{{`eq."[1,4]"`, "= '[1,4]'"}}},
	{"nummultirange", []string{"{[1,2),[3,4]}", "{}"}, []string{"@ @> 4.0"}, nil},
	{"inet", []string{"10.0.0.1", "10.0.0.1/8", "::1"}, []string{"masklen(@) = 8"}, nil},
	{"ext.citext", []string{"ANN", "ann", "Bob"},
		[]string{"@ = realtime.subject()::citext", "@ is distinct from 'ann'", "nullif(@, 'bob') is null", "case @ when 'ann' then false else true end"},
		[][2]string{{"eq.aNN", "= 'aNN'"}, {"isdistinct.bob", "is distinct from 'bob'"}}},
	{"ext.hstore", []string{"owner=>ann", "owner=>NULL", "", "owner=>bob,n=>1"},
		[]string{"@ -> 'owner' = realtime.subject()", "@ ? 'owner'", "@ is distinct from ''"}, [][2]string{{"eq.owner=>ann", "= 'owner=>ann'"}}},
}

// oracleGeometry joins them where the server has PostGIS. GeoJSON has no curves.
var oracleGeometry = oracleType{"ext.geometry", []string{"POINT(1 2)", "SRID=4326;POINT(0.1234567890123456 2)", "CIRCULARSTRING(0 0,1 1,2 0)", "POINT EMPTY"},
	[]string{"st_srid(@) = 4326", "geometrytype(@) = 'POINT'", "st_xmin(@) = 0.1234567890123456"}, nil}
