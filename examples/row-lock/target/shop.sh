#!/bin/sh
# Stages a pile-up on the PostgreSQL server that psql reaches, in the schema row_lock_story, which it drops again.
# Three sessions leave a transaction open for four seconds. One of them has changed the row that eight orders need.
set -e
sql() { psql --no-psqlrc --quiet --set=ON_ERROR_STOP=1 --output=/dev/null "$@"; }
export PGOPTIONS='-c search_path=row_lock_story -c client_min_messages=warning'

sql -c "create schema row_lock_story" \
  -c "create table stock (item text primary key, amount int, price int)" \
  -c "insert into stock values ('tea', 100, 3), ('coffee', 100, 4)"
trap 'sql -c "drop schema row_lock_story cascade"' EXIT

forget() { sql -c begin -c "$1" -c "\! sleep 4" -c commit; }
forget "select sum(amount * price) from stock" &
forget "update stock set price = 5 where item = 'tea'" &
forget "update stock set amount = 200 where item = 'coffee'" &
sleep 1
for order in 1 2 3 4 5 6 7 8; do
  sql -c "update stock set amount = amount - $order where item = 'tea'" &
done
wait
