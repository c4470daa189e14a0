# Source this. `createdb` then makes a database of a random name on the test's PostgreSQL, at $database_url.
database=manual_$(od -A n -N 8 -t x8 /dev/urandom | tr -d ' ')
database_url=$(echo "$TELHA_TEST_POSTGRES_URL" | sed "s|\(://[^/]*\)/[^?]*|\1/$database|")

createdb() {
    "$TELHA_TEST_POSTGRES_BIN/createdb" --maintenance-db "$TELHA_TEST_POSTGRES_URL" "$database"
    trap '"$TELHA_TEST_POSTGRES_BIN/dropdb" --maintenance-db "$TELHA_TEST_POSTGRES_URL" --force "$database"' EXIT
}
