-- The times in the first two let a read skip other versions without fetching them.
CREATE UNIQUE INDEX records_id ON records (id, tx_to, valid_to);
CREATE INDEX records_team ON records ((properties ->> 'team'), tx_to, valid_to, valid_from, tx_from);
CREATE INDEX records_salary ON records (((properties -> 'salary')::integer));

-- These find what changed between two times. The second also spares an aggregate the rows of the past.
CREATE INDEX records_opened ON records (tx_from);
CREATE INDEX records_closed ON records (tx_to, valid_to);

-- Knowing that the groups are few, the planner has each worker aggregate its own share.
CREATE STATISTICS records_city ON (properties ->> 'city') FROM records;

CREATE UNIQUE INDEX links_id ON links (id, tx_to, valid_to);
CREATE INDEX links_out ON links (from_id, type) INCLUDE (to_id, valid_from, valid_to, tx_from, tx_to);
CREATE INDEX links_in ON links (to_id, type);
